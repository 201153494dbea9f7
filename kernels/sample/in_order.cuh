// Notices that a small cloud is in farthest-point order already, as each stage of a PointNet++
// leaves it for the next. It is if no later point is farther from the first i points than point i.
//
// The output serves as scratch: measure_order writes each point's distance from those before it to
// its place, and a verdict to the first place, which check_order may overturn.
#pragma once

#include "index/warp_box.cuh"
#include "ptx/launch.cuh"
#include "sample/sample_params.hpp"

namespace vicino::kernels {

template <Type type>
class OrderCheck {
  using T = Stored<type>;
  using Scalar = Widened<T>;
  static constexpr int warps = order_threads / 32;

 public:
  struct Step {
    Point<Scalar> sample;
    Scalar next_distance;  // of the sample after it
  };

  struct Shared {
    alignas(16) Step steps[warps][32];
    Scalar nearest[warps][32];
  };

  VICINO_DEVICE OrderCheck(const SampleParams& params, Shared& shared)
      : params_(params),
        shared_(shared),
        cloud_(params.points.batch.cloud(blockIdx.x)),
        count_(min(params.count, cloud_.size)),
        out_(params.indices + i64{cloud_.id} * params.count) {}

  VICINO_DEVICE void measure() {
    if (cloud_.size > params_.small) return;
    // Nearly every other cloud fails at its second point.
    const Scalar second = distance(point(1), point(0));
    const bool hopeless =
        __syncthreads_or(!point(0).valid() || (point(threadIdx.x).valid() &&
                                               distance(point(threadIdx.x), point(0)) > second));
    if (blockIdx.y == 0 && threadIdx.x == 0) out_[0] = !hopeless;
    if (hopeless) return;
    for (int first = 32 * blockIdx.y; first < count_; first += 32 * gridDim.y) {
      const int index = first + lane_id();
      meet<false>(index, min(first + 31, count_ - 1));
      if (warp_id() > 0 || index == 0 || index >= count_) continue;
      const Scalar nearest = nearest_before(warps);
      const bool is_taken = point(index).valid() && nearest > params_.floor;
      // A double is rounded down, which can only cost the shortcut.
      const auto rounded = static_cast<float>(nearest);
      out_[index] = bit_cast<int>(is_taken ? rounded : -1.0F) - (is_taken && rounded > nearest);
    }
  }

  VICINO_DEVICE void check() {
    if (cloud_.size > params_.small || __syncthreads_or(out_[0] == 0)) return;
    for (int first = 32 * blockIdx.y; first < cloud_.size; first += 32 * gridDim.y) {
      const int index = first + lane_id();
      const Scalar at_risk = meet<true>(index, min(first + 31, count_ - 1));
      const bool is_skipped = index > 0 && index < count_ && out_[index] < 0;
      const bool beats_one = nearest_before(warp_id()) > at_risk;
      if (is_skipped || (beats_one && point(index).valid())) out_[0] = 0;
    }
  }

 private:
  // Each warp measures the lane's point against its share of the first `samples`. Returns the
  // least distance of a sample that the point would beat, if no earlier share had a nearer one.
  template <bool checks>
  VICINO_DEVICE Scalar meet(int index, int samples) const {
    const int warp = warp_id();
    const int share = ceil_div(samples, warps);
    const int end = min(samples, (warp + 1) * share);
    const Point<Scalar> mine = point(index);
    auto nearest = static_cast<Scalar>(params_.ceiling);
    Scalar at_risk = infinity<Scalar>();
    __syncthreads();
    for (int first = warp * share; first < end; first += 32) {
      const int step = min(first + lane_id(), end - 1);
      __syncwarp();
      shared_.steps[warp][lane_id()] = {point(step), checks ? bit_cast<float>(out_[step + 1]) : 0};
      __syncwarp();
#pragma unroll 8
      for (int i = 0; i < min(32, end - first); ++i) {
        const auto [sample, next_distance] = shared_.steps[warp][i];
        if (first + i < index) nearest = fmin(nearest, squared_distance(mine, sample));
        if (checks && (first + i + 1 < index) & (nearest > next_distance)) {
          at_risk = fmin(at_risk, next_distance);
        }
      }
    }
    shared_.nearest[warp][lane_id()] = nearest;
    __syncthreads();
    return at_risk;
  }

  VICINO_DEVICE Scalar nearest_before(int warp) const {
    Scalar nearest = infinity<Scalar>();
    for (int i = 0; i < warp; ++i) nearest = fmin(nearest, shared_.nearest[i][lane_id()]);
    return nearest;
  }

  VICINO_DEVICE Scalar distance(const Point<Scalar>& a, const Point<Scalar>& b) const {
    return fmin(squared_distance(a, b), static_cast<Scalar>(params_.ceiling));
  }

  VICINO_DEVICE Point<Scalar> point(int index) const {
    return params_.points.point<Scalar, T>(cloud_, cloud_.first_row + index);
  }

  const SampleParams& params_;
  Shared& shared_;
  Cloud cloud_;
  int count_;
  int* out_;
};

template <Type type>
VICINO_DEVICE void measure_order(const SampleParams& params) {
  __shared__ typename OrderCheck<type>::Shared shared;
  follow_previous_kernel();
  OrderCheck<type>(params, shared).measure();
}

template <Type type>
VICINO_DEVICE void check_order(const SampleParams& params) {
  __shared__ typename OrderCheck<type>::Shared shared;
  follow_previous_kernel();
  OrderCheck<type>(params, shared).check();
}

// One block calls this. It writes the cloud's first indices, if the check found it in order.
VICINO_DEVICE bool kept_in_order(const SampleParams& params, const Cloud& cloud) {
  int* out = params.indices + i64{cloud.id} * params.count;
  if (!params.order_known || __syncthreads_or(out[0] == 0)) return false;
  for (int i = threadIdx.x; i < params.count; i += blockDim.x) out[i] = i < cloud.size ? i : -1;
  return true;
}

}  // namespace vicino::kernels
