// Farthest-point sampling of a cloud in one block's registers, a sample and a barrier at a time.
#pragma once

#include "index/warp_box.cuh"
#include "sample/sample_params.hpp"

namespace vicino::kernels {

// A thread's points, whose rows are indices in the cloud. Each has its squared distance from the
// samples so far: -1 if it is one of them, or invalid.
template <SampleConfig config>
struct HeldPoints {
  using T = Stored<config.type>;
  using Scalar = Widened<T>;

  Record<Scalar> records[config.in_registers];
  Scalar distances[config.in_registers];
  Scalar floor;

  VICINO_DEVICE HeldPoints(const SampleParams& params, const Cloud& cloud)
      : floor(static_cast<Scalar>(params.floor)) {
    VICINO_UNROLL
    for (int i = 0; i < config.in_registers; ++i) {
      // Without the limit, the compiler works the index out again for each sample.
      const int index = min(config.in_registers * static_cast<int>(threadIdx.x) + i, cloud.size);
      records[i] = {params.points.point<Scalar, T>(cloud, cloud.first_row + index), index};
    }
  }

  VICINO_DEVICE int index(int i) const { return records[i].row; }

  template <class DistanceOf>
  VICINO_DEVICE void set_distances(DistanceOf distance_of) {
    VICINO_UNROLL
    for (int i = 0; i < config.in_registers; ++i)
      distances[i] = records[i].point.valid() ? static_cast<Scalar>(distance_of(index(i))) : -1;
  }

  // An invalid point keeps its -1: fmin drops a NaN.
  VICINO_DEVICE void approach(const Point<Scalar>& sample) {
    VICINO_UNROLL
    for (int i = 0; i < config.in_registers; ++i)
      distances[i] = fmin(distances[i], squared_distance(records[i].point, sample));
  }

  VICINO_DEVICE Scalar greatest() const {
    Scalar most = distances[0];
    VICINO_UNROLL
    for (int i = 1; i < config.in_registers; ++i) most = greater(most, distances[i]);
    return most;
  }
};

// All of the block's threads make every call.
template <SampleConfig config>
class SerialSampler {
  using Scalar = Widened<Stored<config.type>>;

 public:
  // In shared memory: each warp's farthest. Calls take turns at two sets, so that none is written
  // while it is read.
  struct Partials {
    alignas(16) Neighbour<Scalar> keys[2][config.warps];
    Record<Scalar> records[2][config.warps];
  };

  VICINO_DEVICE SerialSampler(HeldPoints<config>& points, Partials& partials)
      : points_(points), partials_(partials) {}

  // Takes up to `in_turn` samples, and returns their number.
  VICINO_DEVICE int run(const SampleParams& params, const Cloud& cloud, int* out) {
    // These distances make the farthest point the first valid one from `start` on, wrapping round.
    const int start = params.start_in(cloud);
    points_.set_distances([&](int index) { return index >= start ? 2 : 1; });
    Pick pick = farthest();
    points_.set_distances([&](int) { return params.ceiling; });

    int taken = 0;
    for (; (taken < params.in_turn) & (pick.key.distance > points_.floor); pick = farthest()) {
      out[taken++] = pick.key.index;  // by every thread, since a branch takes longer
      VICINO_UNROLL
      for (int i = 0; i < config.in_registers; ++i)
        points_.distances[i] = points_.index(i) == pick.key.index ? -1 : points_.distances[i];
      points_.approach(pick.point);
    }
    return taken;
  }

 private:
  struct Pick {
    Neighbour<Scalar> key;
    Point<Scalar> point;
  };

  VICINO_DEVICE Pick farthest() {
    const Scalar mine = points_.greatest();
    const Scalar distance = greatest_distance(mine);
    int index = no_index;
    VICINO_UNROLL
    for (int i = 0; i < config.in_registers; ++i) {
      index = min(index, points_.distances[i] == mine ? points_.index(i) : no_index);
    }
    index = warp_min(mine == distance ? index : no_index);

    set_ ^= 1;
    const int warp = threadIdx.x / 32;
    if (lane_id() == 0) partials_.keys[set_][warp] = {distance, index};
    VICINO_UNROLL
    for (int i = 0; i < config.in_registers; ++i) {
      if (points_.index(i) == index && distance >= 0)
        partials_.records[set_][warp] = points_.records[i];
    }
    __syncthreads();
    return farthest_of<config.warps>(0);
  }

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

  HeldPoints<config>& points_;
  Partials& partials_;
  int set_ = 0;
};

}  // namespace vicino::kernels
