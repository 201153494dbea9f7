// A warp's top-k selection for large k: NearestList, with the list in shared memory.
#pragma once

#include "index/warp_box.cuh"
#include "nearest/tree_params.hpp"

namespace vicino::kernels {

template <class Scalar, int places>
class LongList {
  using Item = Neighbour<Scalar>;

 public:
  static constexpr int length = places;

  struct Queue {
    Item list[length];
    Item items[length + 32];
  };

  VICINO_DEVICE LongList(int wanted, Queue& queue, Scalar limit)
      : wanted_(wanted), queue_(queue), none_{limit, no_index} {
    __syncwarp();
    for (int i = lane_id(); i < length; i += 32) queue_.list[i] = none_;
    __syncwarp();
  }

  // These two ignore queued points until `finish`.
  VICINO_DEVICE Item mine(int first) const { return queue_.list[first + lane_id()]; }
  VICINO_DEVICE const Item& last() const { return last_; }

  VICINO_DEVICE void offer(bool exists, const Item& point) {
    const bool near = exists & point.nearer_than(last_);
    const u32 takers = ballot(near);
    if (near) queue_.items[queued_ + __popc(takers & lanes_below())] = point;
    queued_ += __popc(takers);
    if (queued_ >= length) merge_queued();
  }

  VICINO_DEVICE void finish() {
    if (queued_ > 0) merge_queued();
  }

 private:
  VICINO_DEVICE void merge_queued() {
    const int count = min(queued_, length);
    queued_ -= count;
    Item* items = queue_.items + queued_;
    int size = 32;
    while (size < count) size *= 2;
    for (int i = count + lane_id(); i < size; i += 32) items[i] = none_;
    __syncwarp();
#pragma unroll 1
    for (int run = 2; run <= size; run *= 2) {
      order_pairs(items, size, run - 1, run / 2);
      sort_bitonic(items, size, run / 2);
    }
    // The minima of pairs from opposite ends form a bitonic sequence.
    for (int i = lane_id(); i < size; i += 32) {
      Item& kept = queue_.list[length - 1 - i];
      if (items[i].nearer_than(kept)) kept = items[i];
    }
    __syncwarp();
    sort_bitonic(queue_.list, length, length);
    last_ = queue_.list[wanted_ - 1];
  }

  // The bitonic merge, within each run of so many items.
  VICINO_DEVICE static void sort_bitonic(Item* items, int size, int run) {
#pragma unroll 1
    for (int step = run / 2; step > 0; step /= 2) order_pairs(items, size, step, step);
  }

  // Of two places that differ in the bits `flip`, the one with the bit `upper` gets the farther.
  VICINO_DEVICE static void order_pairs(Item* items, int size, int flip, int upper) {
    constexpr int in_flight = length / long_list_length;  // a load cannot pass an earlier store
    for (int first = lane_id(); first < size / 2; first += 32 * in_flight) {
      int lower[in_flight];
      Item a[in_flight], b[in_flight];
      VICINO_UNROLL
      for (int i = 0; i < in_flight; ++i) {
        const int pair = first + 32 * i < size / 2 ? first + 32 * i : first;
        lower[i] = pair + (pair & -upper);
        a[i] = items[lower[i]];
        b[i] = items[lower[i] ^ flip];
      }
      VICINO_UNROLL
      for (int i = 0; i < in_flight; ++i) {
        if (!b[i].nearer_than(a[i])) continue;
        items[lower[i]] = b[i];
        items[lower[i] ^ flip] = a[i];
      }
    }
    __syncwarp();
  }

  int wanted_;
  Queue& queue_;
  int queued_ = 0;
  Item none_;  // in an empty place
  Item last_ = none_;
};

}  // namespace vicino::kernels
