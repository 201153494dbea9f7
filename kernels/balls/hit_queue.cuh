// A warp's list of neighbours in shared memory, and the search for the lowest of them.
#pragma once

#include "balls/search_params.hpp"
#include "ptx/warp.cuh"

namespace vicino::kernels {

// Finds a bound with exactly `wanted` indices below it. The indices must be distinct, and more than
// `wanted` of them below `high`.
template <class CountBelow>
VICINO_DEVICE int bound_of_lowest(int wanted, int high, CountBelow count_below) {
  int low = 0;
  while (high - low > 1) {
    const int middle = low + (high - low) / 2;
    const int below = count_below(middle);
    if (below == wanted) return middle;
    (below < wanted ? low : high) = middle;
  }
  return low;
}

class HitQueue {
 public:
  VICINO_DEVICE explicit HitQueue(int* storage) : indices_(storage) {}

  VICINO_DEVICE int size() const { return size_; }
  VICINO_DEVICE bool has_room_for(int count) const { return size_ + count <= queue_capacity; }

  VICINO_DEVICE void push(bool hit, int index) {
    const u32 hits = ballot(hit);
    if (hit) indices_[size_ + __popc(hits & lanes_below())] = index;
    size_ += __popc(hits);
  }

  // Hands the list to `use(indices, size)`, and empties it.
  template <class Use>
  VICINO_DEVICE void drain(Use use) {
    __syncwarp();
    use(indices_, size_);
    __syncwarp();
    size_ = 0;
  }

  // Drops all but the `wanted` lowest indices, given a bound on all of them. Returns a bound that
  // only those are below.
  VICINO_DEVICE int keep_lowest(int wanted, int bound) {
    if (size_ <= wanted) return bound;
    int mine[queue_capacity / 32];
    drain([&](const int* indices, int size) {
      VICINO_UNROLL
      for (int i = 0; i < queue_capacity / 32; ++i) {
        mine[i] = 32 * i + lane_id() < size ? indices[32 * i + lane_id()] : no_index;
      }
    });
    bound = bound_of_lowest(wanted, bound, [&](int middle) {
      int below = 0;
      VICINO_UNROLL
      for (const int index : mine) below += index < middle;
      return warp_sum(below);
    });
    VICINO_UNROLL
    for (const int index : mine) {
      if (size_ < wanted) push(index < bound, index);
    }
    return bound;
  }

  // Puts a list of up to max_queued_cap indices in ascending order.
  VICINO_DEVICE void sort() {
    if (size_ <= 32) {
      sort_by_rank<1>();
    } else {
      sort_by_rank<max_queued_cap / 32>();
    }
  }

 private:
  template <int per_lane>
  VICINO_DEVICE void sort_by_rank() {
    int mine[per_lane];
    int rank[per_lane] = {};
    __syncwarp();
    VICINO_UNROLL
    for (int i = 0; i < per_lane; ++i) {
      mine[i] = 32 * i + lane_id() < size_ ? indices_[32 * i + lane_id()] : no_index;
    }
    for (int at = 0; at < size_; ++at) {
      const int other = indices_[at];
      VICINO_UNROLL
      for (int i = 0; i < per_lane; ++i) rank[i] += other < mine[i];
    }
    __syncwarp();
    VICINO_UNROLL
    for (int i = 0; i < per_lane; ++i) {
      if (mine[i] != no_index) indices_[rank[i]] = mine[i];
    }
  }

  int* indices_;
  int size_ = 0;
};

}  // namespace vicino::kernels
