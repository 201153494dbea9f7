// Chooses the box that a cloud's Morton codes divide.
#pragma once

#include "index/sort_params.hpp"
#include "index/warp_box.cuh"

namespace vicino::kernels {

// The median of the lanes' finite values, or 0 if there is none.
template <class Scalar>
VICINO_DEVICE Scalar warp_median(Scalar value) {
  const u32 voters = ballot(is_finite(value));
  int rank = 0;
  for (int lane = 0; lane < 32; ++lane) {
    const Scalar other = from_lane(value, lane);
    rank += is_finite(other) & ((other < value) | ((other == value) & (lane < lane_id())));
  }
  const u32 middle = ballot(is_finite(value) && rank == __popc(voters) / 2);
  return voters == 0 ? 0 : from_lane(value, __ffs(middle) - 1);
}

// Narrows [low, high] to what most lanes saw, with a margin.
template <class Scalar>
VICINO_DEVICE void trim(double& low, double& high, Scalar my_low, Scalar my_high) {
  const double usual_low = warp_median(my_low);
  const double usual_high = warp_median(my_high);
  const double margin = (usual_high - usual_low) / 2;
  low = greater<double>(warp_min(my_low), usual_low - margin);
  high = lesser<double>(warp_max(my_high), usual_high + margin);
}

// One block calls this. Lane i of all its warps bounds 32 points from all over the cloud. The frame
// follows the median lane, so that far outliers cannot squeeze the cloud into one cell.
template <SortConfig config>
VICINO_DEVICE void find_frame(const SortParams& params, int id) {
  using Scalar = Stored<config.types.scalar()>;
  constexpr int warps = prefix_threads / 32;
  __shared__ Box<Scalar> seen[warps][32];
  __shared__ Box<double> frame;
  const Cloud cloud = params.points.batch.cloud(id);
  Box<Scalar> mine = Box<Scalar>::empty();
  VICINO_UNROLL
  for (int first = 0; first < 1024; first += prefix_threads) {
    const int row =
        cloud.first_row + static_cast<int>((first + threadIdx.x) * i64{cloud.size} / 1024);
    const auto point = params.points.point<Scalar, Stored<config.types.points>>(cloud, row);
    if (point.valid()) mine.add(point);
  }
  const int warp = warp_id();
  seen[warp][lane_id()] = mine;
  __syncthreads();

  if (warp < 3) {
    for (const auto& of_warp : seen) mine.add(of_warp[lane_id()]);
    const auto axis = [&](auto& point) -> auto& {
      return warp == 0 ? point.x : (warp == 1 ? point.y : point.z);
    };
    double low = 0;
    double high = 0;
    trim<Scalar>(low, high, warp == 0 ? mine.low.x : (warp == 1 ? mine.low.y : mine.low.z),
                 warp == 0 ? mine.high.x : (warp == 1 ? mine.high.y : mine.high.z));
    if (lane_id() == 0) {
      axis(frame.low) = low;
      axis(frame.high) = high;
    }
  }
  __syncthreads();
  if (threadIdx.x == 0) params.frames[id] = CurveFrame::over(frame, params.curve.bits(cloud));
}

}  // namespace vicino::kernels
