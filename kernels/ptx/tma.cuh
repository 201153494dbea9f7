// Copies of whole boxes between global and shared memory, each issued by one thread. From Hopper
// on.
#pragma once

#include "ptx/barrier.cuh"
#include "ptx/tensor_map.hpp"

namespace vicino::kernels {

struct Coordinates {
  int channel, x, y, image;
};

VICINO_DEVICE void prefetch_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

VICINO_DEVICE void load_box(u32 to, const TensorMap& map, Coordinates at, Barrier done) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes "
      "[%0], [%1, {%2, %3, %4, %5}], [%6];" ::"r"(to),
      "l"(&map), "r"(at.channel), "r"(at.x), "r"(at.y), "r"(at.image), "r"(done.address)
      : "memory");
}

// The pixels that lie (dx, dy) from consecutive window positions, starting with the one `at`.
VICINO_DEVICE void load_im2col(u32 to, const TensorMap& map, Coordinates at, u16 dx, u16 dy,
                               Barrier done) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes "
      "[%0], [%1, {%2, %3, %4, %5}], [%6], {%7, %8};" ::"r"(to),
      "l"(&map), "r"(at.channel), "r"(at.x), "r"(at.y), "r"(at.image), "r"(done.address), "h"(dx),
      "h"(dy)
      : "memory");
}

// What lies outside the tensor is dropped.
VICINO_DEVICE void store_box(const TensorMap& map, Coordinates at, u32 from) {
  asm volatile(
      "cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%0, {%1, %2, %3, %4}], [%5];\n"
      "cp.async.bulk.commit_group;" ::"l"(&map),
      "r"(at.channel), "r"(at.x), "r"(at.y), "r"(at.image), "r"(from)
      : "memory");
}

// Waits until this thread's stores have read their shared memory.
VICINO_DEVICE void wait_for_stores() {
  asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
}

// Makes this thread's writes to shared memory visible to TMA and to wgmma.
VICINO_DEVICE void publish_to_tma() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

}  // namespace vicino::kernels
