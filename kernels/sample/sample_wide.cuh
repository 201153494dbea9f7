// Farthest-point sampling of points with more than three coordinates. One block a cloud.
#pragma once

#include "index/warp_box.cuh"
#include "ptx/launch.cuh"
#include "sample/sample_params.hpp"

namespace vicino::kernels {

template <class Scalar>
VICINO_DEVICE Neighbour<Scalar> farthest_of_block(const Neighbour<Scalar>& mine,
                                                  Neighbour<Scalar> (&of_warps)[32]) {
  static_assert(wide_sample_threads == 32 * 32);
  const Neighbour<Scalar> of_warp = farthest_of_warp(mine);
  __syncthreads();
  if (lane_id() == 0) of_warps[threadIdx.x / 32] = of_warp;
  __syncthreads();
  return farthest_of_warp(of_warps[lane_id()]);
}

template <Type type>
VICINO_DEVICE void sample_wide(const WideSampleParams& all) {
  using T = Stored<type>;
  using Scalar = Widened<T>;
  __shared__ Scalar sample[max_axes];
  __shared__ Neighbour<Scalar> of_warps[32];
  follow_previous_kernel();
  const SampleParams& params = all.sample;
  const Clouds& points = params.points;
  const Cloud cloud = points.batch.cloud(blockIdx.x);
  Scalar* distances = static_cast<Scalar*>(all.distances) + cloud.first_row;
  int* out = params.indices + i64{cloud.id} * params.count;

  // The first sample is the lowest valid index from the start on, or else the lowest of all.
  const int start = params.start_in(cloud);
  Neighbour<Scalar> mine = Neighbour<Scalar>::within_all();
  for (int index = threadIdx.x; index < cloud.size; index += wide_sample_threads) {
    bool valid = true;
    for (int axis = 0; axis < points.axes; ++axis) {
      valid &= is_finite(points.coordinate<Scalar, T>(cloud, index, axis));
    }
    distances[index] = valid ? static_cast<Scalar>(params.ceiling) : -1;
    const Scalar rank = index >= start ? 2 : 1;
    if (valid && rank > mine.distance) mine = {rank, index};
  }

  int taken = 0;
  for (; taken < params.count; ++taken) {
    const Neighbour<Scalar> next = farthest_of_block(mine, of_warps);
    if (next.distance <= params.floor) break;
    if (threadIdx.x == 0) out[taken] = next.index;
    if (threadIdx.x < points.axes) {
      sample[threadIdx.x] = points.coordinate<Scalar, T>(cloud, next.index, threadIdx.x);
    }
    __syncthreads();
    mine = Neighbour<Scalar>::within_all();
    for (int index = threadIdx.x; index < cloud.size; index += wide_sample_threads) {
      Scalar distance = 0;
      for (int axis = 0; axis < points.axes; ++axis) {
        const Scalar step = points.coordinate<Scalar, T>(cloud, index, axis) - sample[axis];
        distance += step * step;
      }
      const Scalar before = index == next.index ? -1 : distances[index];
      distances[index] = distance = distance < before ? distance : before;
      if (distance > mine.distance) mine = {distance, index};
    }
  }
  for (taken += threadIdx.x; taken < params.count; taken += wide_sample_threads) out[taken] = -1;
}

}  // namespace vicino::kernels
