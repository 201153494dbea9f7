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

template <int capacity>
class HitQueue {
 public:
  static constexpr int most_kept = capacity / 2;

  VICINO_DEVICE explicit HitQueue(int* storage) : indices_(storage) {}

  VICINO_DEVICE int size() const { return size_; }
  VICINO_DEVICE bool has_room_for(int count) const { return size_ + count <= capacity; }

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
    if constexpr (capacity <= queue_capacity) {
      return keep_from_registers(wanted, bound);
    } else {
      return keep_in_place(wanted, bound);
    }
  }

  VICINO_DEVICE void sort() {
    __syncwarp();
    size_ <= 32 ? sort_by_rank() : sort_bitonic();
  }

 private:
  VICINO_DEVICE int keep_from_registers(int wanted, int bound) {
    int mine[capacity / 32];
    drain([&](const int* indices, int size) {
      VICINO_UNROLL
      for (int i = 0; i < capacity / 32; ++i) {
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

  VICINO_DEVICE int keep_in_place(int wanted, int bound) {
    const int size = round_up(size_, 128);
    for (int i = size_ + lane_id(); i < size; i += 32) indices_[i] = no_index;
    __syncwarp();
    bound = bound_of_lowest(wanted, bound, [&](int middle) {
      int below = 0;
      for (int i = 4 * lane_id(); i < size; i += 128) {
        const auto four = *reinterpret_cast<const Pack<int, 4>*>(indices_ + i);
        for (const int index : four.at) below += index < middle;
      }
      return warp_sum(below);
    });
    size_ = 0;
    for (int i = lane_id(); size_ < wanted; i += 32) {
      const int index = indices_[i];
      __syncwarp();
      push(index < bound, index);
    }
    return bound;
  }

  VICINO_DEVICE void sort_by_rank() {
    const int mine = lane_id() < size_ ? indices_[lane_id()] : no_index;
    int rank = 0;
    for (int at = 0; at < size_; ++at) rank += indices_[at] < mine;
    __syncwarp();
    if (mine != no_index) indices_[rank] = mine;
  }

  // A bitonic sort whose comparators all point the same way, so places past the end can be left
  // out. Pairs within 32 places are ordered in registers.
  VICINO_DEVICE void sort_bitonic() {
    for_each_group([](int& index) {
      VICINO_UNROLL
      for (int lanes = 2; lanes <= 32; lanes *= 2) {
        order_lanes(index, lanes - 1, lanes / 2);
        merge_lanes(index, lanes / 4);
      }
    });
    for (int half = 32; half < size_; half *= 2) {
      order_places(2 * half - 1, half);
      for (int step = half / 2; step >= 32; step /= 2) order_places(step, step);
      for_each_group([](int& index) { merge_lanes(index, 16); });
    }
  }

  template <class Change>
  VICINO_DEVICE void for_each_group(Change change) {
    for (int first = 0; first < size_; first += 64) {
      const int a = first + lane_id();
      const int b = a + 32;
      int two[2]{a < size_ ? indices_[a] : no_index, b < size_ ? indices_[b] : no_index};
      change(two[0]);
      change(two[1]);
      if (a < size_) indices_[a] = two[0];
      if (b < size_) indices_[b] = two[1];
    }
    __syncwarp();
  }

  // Of two lanes that differ in the bits `flip`, the one with the bit `upper` gets the greater.
  VICINO_DEVICE static void order_lanes(int& index, int flip, int upper) {
    const int other = from_partner(index, flip);
    index = (lane_id() & upper) == 0 ? min(index, other) : max(index, other);
  }

  VICINO_DEVICE static void merge_lanes(int& index, int first_step) {
    VICINO_UNROLL
    for (int step = first_step; step > 0; step /= 2) order_lanes(index, step, step);
  }

  VICINO_DEVICE void order_places(int flip, int upper) {
    for (int high = upper + lane_id(); high < size_; high = (high + 32) | upper) {
      const int a = indices_[high ^ flip];
      const int b = indices_[high];
      indices_[high ^ flip] = min(a, b);
      indices_[high] = max(a, b);
    }
    __syncwarp();
  }

  int* indices_;
  int size_ = 0;
};

}  // namespace vicino::kernels
