// A cooperative group's first samples, one at a time: a pass over all points, and an all-gather.
#pragma once

#include "sample/cooperative_group.cuh"
#include "sample/field.cuh"

namespace vicino::kernels {

// All of the block's threads make every call, before the field's first `approach`.
template <RoundsConfig config>
class InTurn {
  using Scalar = Widened<Stored<config.type>>;
  using Rank = Neighbour<Scalar>;
  static constexpr int threads = config.threads;
  static constexpr int held = threads > 512 ? 0 : 20 / sizeof(Scalar);  // points, in registers

 public:
  struct Shared {
    Rank of_block[threads / 32];
    Rank of_group[threads / 32];
  };

  VICINO_DEVICE InTurn(const Field<config>& field, CooperativeGroup& group, Shared& shared)
      : field_(field), group_(group), shared_(shared) {}

  // The first valid point from `start` on, going round the cloud's end, or `no_index`.
  VICINO_DEVICE int first_from(int start, int cloud_size) {
    Rank best = Rank::within_all();
    for (int place = threadIdx.x; place < field_.size(); place += threads) {
      Rank rank = load(place).rank;
      rank.index += rank.index < start ? cloud_size : 0;
      if ((rank.distance >= 0) & rank.farther_than(best)) best = rank;
    }
    const int index = farthest_of_group(best).index;
    return index - (index >= cloud_size && index != no_index ? cloud_size : 0);
  }

  // Writes the sample `last` and those after it, up to `most`, and returns their number. It leaves
  // the latest in `last`, which has not yet lowered the distances.
  template <class PointAt>
  VICINO_DEVICE int take(int& last, int most, int* out, PointAt point_at) {
    HeldPoint points[held + 1];
    VICINO_UNROLL
    for (int i = 0; i < held; ++i) points[i] = load(i * threads + threadIdx.x);
    int taken = 1;
    for (;; ++taken) {
      if (group_.rank() == 0 && threadIdx.x == 0) out[taken - 1] = last;
      if (taken == most) break;
      const Point<Scalar> sample = point_at(last);
      Rank best = sweep_rest(sample, last);
      VICINO_UNROLL
      for (int i = 0; i < held; ++i) points[i].meet(sample, last, best);
      best = farthest_of_group(best);
      if (best.distance <= field_.floor) break;
      last = best.index;
    }
    VICINO_UNROLL
    for (int i = 0; i < held; ++i) {
      const int place = i * threads + threadIdx.x;
      if (place < field_.size()) field_.distance_at(place) = points[i].rank.distance;
    }
    return taken;
  }

 private:
  struct HeldPoint {
    Point<Scalar> point;
    Rank rank;

    VICINO_DEVICE void meet(const Point<Scalar>& sample, int sample_index, Rank& best) {
      const Scalar distance = fmin(rank.distance, squared_distance(point, sample));
      rank.distance = rank.index == sample_index ? -1 : distance;
      if (rank.farther_than(best)) best = rank;
    }
  };

  VICINO_DEVICE HeldPoint load(int place) const {
    Record<Scalar> record{};
    Scalar distance = -1;
    if (place < field_.size()) {
      record = field_.record_at(place);
      distance = field_.distance_at(place);
    }
    return {record.point, {distance, record.row - field_.first_row}};
  }

  // Updates this thread's points that are not in registers, and returns the farthest.
  VICINO_DEVICE Rank sweep_rest(const Point<Scalar>& sample, int sample_index) const {
    constexpr int in_flight = 3;
    Rank best = Rank::within_all();
    for (int first = held * threads + threadIdx.x; first < field_.size();
         first += in_flight * threads) {
      HeldPoint points[in_flight];
      VICINO_UNROLL
      for (int i = 0; i < in_flight; ++i) points[i] = load(first + i * threads);
      VICINO_UNROLL
      for (int i = 0; i < in_flight; ++i) {
        const Scalar before = points[i].rank.distance;
        points[i].meet(sample, sample_index, best);
        if (points[i].rank.distance < before)
          field_.distance_at(first + i * threads) = points[i].rank.distance;
      }
    }
    return best;
  }

  VICINO_DEVICE Rank farthest_of_group(const Rank& mine) {
    const Rank local = farthest_of_block(mine, shared_.of_block);
    return farthest_of_block(group_.exchange(local), shared_.of_group);
  }

  const Field<config>& field_;
  CooperativeGroup& group_;
  Shared& shared_;
};

}  // namespace vicino::kernels
