// Farthest-point sampling among the points in one block's registers. One barrier a sample.
#pragma once

#include "index/sort_params.hpp"
#include "ptx/warp.cuh"
#include "sample/sample_params.hpp"

namespace vicino::kernels {

// Stands in for a point's distance before there is a sample. By it, the farthest point is the first
// from `start` on, going round the cloud's end.
VICINO_DEVICE int starting_rank(int index, int start) { return index >= start ? 2 : 1; }

// A point's distance once there is another sample. An invalid point keeps its -1: fmin drops a NaN.
template <class Scalar>
VICINO_DEVICE Scalar nearest_sample(Scalar before, const Point<Scalar>& point,
                                    const Point<Scalar>& sample) {
  return fmin(before, squared_distance(point, sample));
}

// All of the block's threads make every call.
template <SampleConfig config>
class Shortlist {
  using T = Stored<config.type>;
  using Scalar = Widened<T>;

 public:
  struct Pick {
    Neighbour<Scalar> key;
    Point<Scalar> point;
  };

  // In shared memory: each warp's farthest. Calls take turns at two sets, so that none is written
  // while it is read.
  struct Partials {
    alignas(16) Neighbour<Scalar> keys[2][config.warps];
    Record<Scalar> records[2][config.warps];
  };

  // `index_in(slot)` names a point of the cloud, or none.
  template <class IndexIn>
  VICINO_DEVICE Shortlist(const SampleParams& params, const Cloud& cloud, Partials& partials,
                          IndexIn index_in)
      : params_(params), partials_(partials), out_(params.indices + i64{cloud.id} * params.count) {
    VICINO_UNROLL
    for (int i = 0; i < config.in_registers; ++i) {
      const u32 index = min(static_cast<u32>(index_in(slot(i))), static_cast<u32>(cloud.size));
      const int row = static_cast<int>(index);
      records_[i] = {params.points.point<Scalar, T>(cloud, cloud.first_row + row), row};
    }
  }

  template <class DistanceIn>
  VICINO_DEVICE void set_distances(DistanceIn distance_in) {
    VICINO_UNROLL
    for (int i = 0; i < config.in_registers; ++i) {
      distances_[i] = records_[i].point.valid() ? static_cast<Scalar>(distance_in(slot(i))) : -1;
    }
  }

  VICINO_DEVICE Pick farthest() {
    Scalar mine = distances_[0];
    VICINO_UNROLL
    for (int i = 1; i < config.in_registers; ++i) mine = greater(mine, distances_[i]);
    // As integers, distances keep their order, and -1 stays below them.
    const auto distance = bit_cast<Scalar>(warp_max(bit_cast<Bits<Scalar>>(mine)));
    int index = no_index;
    VICINO_UNROLL
    for (int i = 0; i < config.in_registers; ++i) {
      index = min(index, distances_[i] == mine ? records_[i].row : no_index);
    }
    index = warp_min(mine == distance ? index : no_index);

    set_ ^= 1;
    const int warp = threadIdx.x / 32;
    if (lane_id() == 0) partials_.keys[set_][warp] = {distance, index};
    VICINO_UNROLL
    for (int i = 0; i < config.in_registers; ++i) {
      if (records_[i].row == index && distance >= 0) partials_.records[set_][warp] = records_[i];
    }
    __syncthreads();
    return farthest_of<config.warps>(0);
  }

  // Takes `pick`, and goes on while the farthest point is not behind `bound` and there are fewer
  // than `most` samples. Returns their number, of which `taken` came before.
  VICINO_DEVICE int sample(Pick pick, const Neighbour<Scalar>& bound, int taken, int most) {
    const auto floor = static_cast<Scalar>(params_.floor);
    for (; (taken < most) & (pick.key.distance > floor) & !bound.farther_than(pick.key);
         pick = farthest()) {
      out_[taken++] = pick.key.index;  // by every thread, since a branch takes longer
      VICINO_UNROLL
      for (int i = 0; i < config.in_registers; ++i) {
        const Scalar before = records_[i].row == pick.key.index ? -1 : distances_[i];
        distances_[i] = nearest_sample(before, records_[i].point, pick.point);
      }
    }
    return taken;
  }

  VICINO_DEVICE void pad(int taken) const {
    for (int i = taken + threadIdx.x; i < params_.count; i += config.threads()) out_[i] = -1;
  }

 private:
  VICINO_DEVICE static int slot(int i) { return config.threads() * i + threadIdx.x; }

  template <int warps>
  VICINO_DEVICE Pick farthest_of(int first) const {
    if constexpr (warps == 1) {
      return {partials_.keys[set_][first], partials_.records[set_][first].point};
    } else {
      const Pick a = farthest_of<warps / 2>(first);
      const Pick b = farthest_of<warps / 2>(first + warps / 2);
      return b.key.farther_than(a.key) ? b : a;
    }
  }

  const SampleParams& params_;
  Partials& partials_;
  int* out_;
  int set_ = 0;
  Record<Scalar> records_[config.in_registers];  // their rows are indices in the cloud
  Scalar distances_[config.in_registers];
};

}  // namespace vicino::kernels
