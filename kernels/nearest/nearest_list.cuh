// A warp's top-k selection, in the manner of WarpSelect (Johnson, Douze and Jegou, 2017).
#pragma once

#include "index/warp_box.cuh"

namespace vicino::kernels {

// Lane i holds the i-th nearest. Points that may belong in the list wait in a queue, and are then
// sorted and merged in together, which costs as much as inserting six of them singly.
template <class Scalar>
class NearestList {
  using Item = Neighbour<Scalar>;
  static constexpr int worth_merging = 16;

 public:
  static constexpr int length = 32;

  // One for each warp, in shared memory.
  struct Queue {
    Item items[worth_merging + 32];
  };

  // A list in shared memory, while its warp works on another.
  struct Parked {
    Queue queue;
    Item items[length];
    int queued;
  };

  // Only the first `wanted` places are kept right, and only with points within `limit`.
  VICINO_DEVICE NearestList(int wanted, Queue& queue, Scalar limit = infinity<Scalar>())
      : wanted_(wanted), queue_(queue), none_{limit, no_index} {}

  VICINO_DEVICE NearestList(int wanted, Parked& parked, Scalar limit)
      : NearestList(wanted, parked.queue, limit) {
    queued_ = parked.queued;
    mine_ = parked.items[lane_id()];
    last_ = parked.items[wanted - 1];
  }

  VICINO_DEVICE void park(Parked& parked) const {
    __syncwarp();
    parked.items[lane_id()] = mine_;
    if (lane_id() == 0) parked.queued = queued_;
    __syncwarp();
  }

  // These two ignore queued points until `finish`.
  VICINO_DEVICE const Item& mine(int /*first*/ = 0) const { return mine_; }
  VICINO_DEVICE const Item& last() const { return last_; }

  // Each lane brings a point.
  VICINO_DEVICE void offer(bool exists, const Item& point) {
    const bool near = exists & point.nearer_than(last_);
    const u32 takers = ballot(near);
    if (takers == 0) return;
    if (near) queue_.items[queued_ + __popc(takers & lanes_below())] = point;
    queued_ += __popc(takers);
    if (queued_ >= worth_merging) merge_queued();
  }

  VICINO_DEVICE void finish() {
    if (queued_ > 0) merge_queued();
  }

  // Merges another sorted list. The minima of pairs from opposite ends form a bitonic sequence.
  VICINO_DEVICE void merge(const Item& other) {
    if (last_.index == no_index && from_lane(mine_.index, 0) == no_index) {
      mine_ = other;
    } else {
      const Item opposite = from_lane(other, 31 - lane_id());
      if (opposite.nearer_than(mine_)) mine_ = opposite;
      sort_bitonic(mine_, 32);
    }
    last_ = from_lane(mine_, wanted_ - 1);
  }

  // Lane i gets the i-th nearest of the lanes' items.
  VICINO_DEVICE static Item sorted(Item item) {
    VICINO_UNROLL
    for (int lanes = 2; lanes <= 32; lanes *= 2) {
      order_pair(item, lanes - 1, lanes / 2);
      sort_bitonic(item, lanes / 2);
    }
    return item;
  }

 private:
  VICINO_DEVICE void merge_queued() {
    const int count = min(queued_, 32);
    queued_ -= count;
    __syncwarp();
    const Item item = lane_id() < count ? queue_.items[queued_ + lane_id()] : none_;
    __syncwarp();
    merge(sorted(item));
  }

  // The bitonic merge, within each group of so many lanes.
  VICINO_DEVICE static void sort_bitonic(Item& item, int lanes) {
    VICINO_UNROLL
    for (int step = lanes / 2; step > 0; step /= 2) order_pair(item, step, step);
  }

  // Of two lanes that differ in the bits `flip`, the one with the bit `upper` gets the farther.
  VICINO_DEVICE static void order_pair(Item& item, int flip, int upper) {
    const Item other{from_partner(item.distance, flip), from_partner(item.index, flip)};
    if (other.nearer_than(item) == ((lane_id() & upper) == 0)) item = other;
  }

  int wanted_;
  Queue& queue_;
  int queued_ = 0;
  Item none_;  // in an empty place
  Item mine_ = none_;
  Item last_ = none_;
};

}  // namespace vicino::kernels
