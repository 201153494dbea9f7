// A cluster's blocks run at the same time, and can write to each other's shared memory. From Hopper
// on.
#pragma once

#include "ptx/barrier.cuh"

namespace vicino::kernels {

// Every thread of a block calls this, once the block's barriers are initialised.
VICINO_DEVICE void join_cluster() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
}

// Waits until all blocks have joined. Only then may a thread send to them.
VICINO_DEVICE void wait_for_cluster() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

// Starts a store to block `rank`. There, 16 bytes are counted on the barrier once it has landed.
VICINO_DEVICE void send_to_block(u32 rank, u32 address, Pack<float, 4> values, Barrier arrived) {
  asm volatile(
      "{ .reg .b32 to, barrier;\n"
      "mapa.shared::cluster.u32 to, %0, %2;\n"
      "mapa.shared::cluster.u32 barrier, %1, %2;\n"
      "st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [to], {%3, %4, %5, %6}, "
      "[barrier]; }" ::"r"(address),
      "r"(arrived.address), "r"(rank), "f"(values.at[0]), "f"(values.at[1]), "f"(values.at[2]),
      "f"(values.at[3])
      : "memory");
}

}  // namespace vicino::kernels
