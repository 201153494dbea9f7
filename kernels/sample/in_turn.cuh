// A team's first samples, one at a time. Each meets every point, and costs one message a block.
#pragma once

#include "sample/field.cuh"
#include "sample/team.cuh"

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
    Rank of_team[threads / 32];
  };

  VICINO_DEVICE InTurn(const Field<config>& field, Team& team, Shared& shared)
      : field_(field), team_(team), shared_(shared) {}

  // The first valid point from `start` on, going round the cloud's end, or `no_index`.
  VICINO_DEVICE int first_from(int start, int cloud_size) {
    Rank best = Rank::within_all();
    for (int place = threadIdx.x; place < field_.size(); place += threads) {
      Rank rank = load(place).rank;
      rank.index += rank.index < start ? cloud_size : 0;
      if ((rank.distance >= 0) & rank.farther_than(best)) best = rank;
    }
    const int index = farthest_of_team(best).index;
    return index - (index >= cloud_size && index != no_index ? cloud_size : 0);
  }

  // Writes the sample `last` and those after it, up to `most`, and returns their number. It leaves
  // the latest in `last`, which the field has yet to approach.
  template <class PointAt>
  VICINO_DEVICE int take(int& last, int most, int* out, PointAt point_at) {
    Own own[held + 1];
    VICINO_UNROLL
    for (int i = 0; i < held; ++i) own[i] = load(i * threads + threadIdx.x);
    int taken = 1;
    for (;; ++taken) {
      if (team_.rank() == 0 && threadIdx.x == 0) out[taken - 1] = last;
      if (taken == most) break;
      const Point<Scalar> sample = point_at(last);
      Rank best = sweep_rest(sample, last);
      VICINO_UNROLL
      for (int i = 0; i < held; ++i) own[i].meet(sample, last, best);
      best = farthest_of_team(best);
      if (best.distance <= field_.floor) break;
      last = best.index;
    }
    VICINO_UNROLL
    for (int i = 0; i < held; ++i) {
      const int place = i * threads + threadIdx.x;
      if (place < field_.size()) field_.distance_at(place) = own[i].rank.distance;
    }
    return taken;
  }

 private:
  struct Own {
    Point<Scalar> point;
    Rank rank;

    VICINO_DEVICE void meet(const Point<Scalar>& sample, int its_index, Rank& best) {
      const Scalar distance = fmin(rank.distance, squared_distance(point, sample));
      rank.distance = rank.index == its_index ? -1 : distance;
      if (rank.farther_than(best)) best = rank;
    }
  };

  VICINO_DEVICE Own load(int place) const {
    Record<Scalar> record{};
    Scalar distance = -1;
    if (place < field_.size()) {
      record = field_.record_at(place);
      distance = field_.distance_at(place);
    }
    return {record.point, {distance, record.row - field_.first_row}};
  }

  // Meets a sample with this thread's points that are not held, and returns the farthest.
  VICINO_DEVICE Rank sweep_rest(const Point<Scalar>& sample, int its_index) const {
    constexpr int in_flight = 3;
    Rank best = Rank::within_all();
    for (int first = held * threads + threadIdx.x; first < field_.size();
         first += in_flight * threads) {
      Own own[in_flight];
      VICINO_UNROLL
      for (int i = 0; i < in_flight; ++i) own[i] = load(first + i * threads);
      VICINO_UNROLL
      for (int i = 0; i < in_flight; ++i) {
        const Scalar before = own[i].rank.distance;
        own[i].meet(sample, its_index, best);
        if (own[i].rank.distance < before)
          field_.distance_at(first + i * threads) = own[i].rank.distance;
      }
    }
    return best;
  }

  VICINO_DEVICE Rank farthest_of_team(const Rank& mine) {
    const Rank own = farthest_of_block(mine, shared_.of_block);
    return farthest_of_block(team_.exchange(own), shared_.of_team);
  }

  const Field<config>& field_;
  Team& team_;
  Shared& shared_;
};

}  // namespace vicino::kernels
