// Farthest-point sampling of a cloud in one block's registers, a sample and a barrier at a time.
#pragma once

#include "sample/in_order.cuh"

namespace vicino::kernels {

// All of the block's threads make every call.
template <SampleConfig config>
class SerialSampler {
  using T = Stored<config.type>;
  using Scalar = Widened<T>;

 public:
  // In shared memory: each warp's farthest. Calls take turns at two sets, so that none is written
  // while it is read.
  struct Partials {
    alignas(16) Neighbour<Scalar> keys[2][config.warps];
    Record<Scalar> records[2][config.warps];
  };

  VICINO_DEVICE SerialSampler(const SampleParams& params, const Cloud& cloud, Partials& partials)
      : params_(params), cloud_(cloud), partials_(partials) {
    VICINO_UNROLL
    for (int i = 0; i < config.in_registers; ++i) {
      const int index = config.threads() * i + threadIdx.x;
      records_[i] = {params.points.point<Scalar, T>(cloud, cloud.first_row + index), index};
    }
  }

  VICINO_DEVICE void run() {
    // By these, the farthest point is the first from `start` on, going round the cloud's end.
    const int start = params_.start_in(cloud_);
    set_distances([&](int index) { return index >= start ? 2 : 1; });
    Pick pick = farthest();
    set_distances([&](int) { return params_.ceiling; });

    const auto floor = static_cast<Scalar>(params_.floor);
    int* out = params_.indices + i64{cloud_.id} * params_.count;
    int taken = 0;
    for (; (taken < params_.count) & (pick.key.distance > floor); pick = farthest()) {
      out[taken++] = pick.key.index;  // by every thread, since a branch takes longer
      VICINO_UNROLL
      for (int i = 0; i < config.in_registers; ++i) {
        // An invalid point keeps its -1: fmin drops a NaN.
        const Scalar before = records_[i].row == pick.key.index ? -1 : distances_[i];
        distances_[i] = fmin(before, squared_distance(records_[i].point, pick.point));
      }
    }
    for (taken += threadIdx.x; taken < params_.count; taken += config.threads()) out[taken] = -1;
  }

 private:
  struct Pick {
    Neighbour<Scalar> key;
    Point<Scalar> point;
  };

  template <class DistanceOf>
  VICINO_DEVICE void set_distances(DistanceOf distance_of) {
    VICINO_UNROLL
    for (int i = 0; i < config.in_registers; ++i) {
      const auto& [point, index] = records_[i];
      distances_[i] = point.valid() ? static_cast<Scalar>(distance_of(index)) : -1;
    }
  }

  VICINO_DEVICE Pick farthest() {
    Scalar mine = distances_[0];
    VICINO_UNROLL
    for (int i = 1; i < config.in_registers; ++i) mine = greater(mine, distances_[i]);
    const Scalar distance = greatest_distance(mine);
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
  Cloud cloud_;
  Partials& partials_;
  int set_ = 0;
  Record<Scalar> records_[config.in_registers];  // their rows are indices in the cloud
  Scalar distances_[config.in_registers];
};

template <SampleConfig config>
VICINO_DEVICE void sample_serially(const SampleParams& params) {
  __shared__ typename SerialSampler<config>::Partials partials;
  follow_previous_kernel();
  const Cloud cloud = params.points.batch.cloud(blockIdx.x);
  if (cloud.size > params.small || kept_in_order(params, cloud)) return;
  SerialSampler<config>(params, cloud, partials).run();
}

}  // namespace vicino::kernels
