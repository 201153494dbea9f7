// Farthest-point sampling. One block a cloud, and one barrier a sample.
#pragma once

#include "points/sample_shares.cuh"
#include "ptx/launch.cuh"

namespace vicino::kernels {

// The first valid point from the start on, going round the cloud's end. Its row is its index in
// the cloud, or -1 if there is none. Every warp finds it for itself.
template <class Scalar, class T>
VICINO_DEVICE Record<Scalar> first_sample(const SampleParams& params, const Cloud& cloud) {
  const int start = params.start_in(cloud);
  for (int passed = 0; passed < cloud.size; passed += 32) {
    const int index = (start + passed + lane_id()) % cloud.size;
    const auto point = params.points.point<Scalar, T>(cloud, cloud.first_row + index);
    if (const int lane = __ffs(ballot(point.valid())) - 1; lane >= 0) {
      return {from_lane(point, lane), from_lane(index, lane)};
    }
  }
  return {{}, -1};
}

template <SampleConfig config>
VICINO_DEVICE void sample_farthest(const SampleParams& params) {
  using T = Stored<config.type>;
  using Scalar = Widened<T>;
  using Share = Choose<config.in_registers != 0, RegisterShare<config>, StretchShare<config>>;
  // Each warp's entry. Rounds take turns at two sets, so that none is written while it is read.
  __shared__ Neighbour<Scalar> entries[2][config.warps];
  __shared__ Point<Scalar> points[2][config.warps];

  follow_previous_kernel();
  const Cloud cloud = params.points.batch.cloud(blockIdx.x);
  int* out = params.indices + i64{cloud.id} * params.count;
  const int warp = warp_id();
  Record<Scalar> sample = first_sample<Scalar, T>(params, cloud);
  Share share(params, cloud);

  int taken = 0;
  for (int leader = 0; sample.row >= 0;) {
    if (threadIdx.x == 0) out[taken] = sample.row;
    if (++taken == params.count) break;
    if (share.update(sample)) leader = farthest_lane(share.farthest);
    const int set = taken % 2;
    if (lane_id() == leader) {
      entries[set][warp] = share.farthest;
      points[set][warp] = share.farthest_point();
    }
    __syncthreads();
    const int winner = farthest_lane(lane_id() < config.warps ? entries[set][lane_id()]
                                                              : Neighbour<Scalar>::within_all());
    const Neighbour<Scalar> best = entries[set][winner];
    sample = {points[set][winner],
              best.distance > static_cast<Scalar>(params.floor) ? best.index : -1};
  }
  for (int i = taken + threadIdx.x; i < params.count; i += 32 * config.warps) out[i] = -1;
}

}  // namespace vicino::kernels
