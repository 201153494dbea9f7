// Farthest-point sampling. Each cloud has a block, and any further blocks help with large clouds.
#pragma once

#include "ptx/launch.cuh"
#include "sample/sample_rounds.cuh"

namespace vicino::kernels {

template <SampleConfig config>
VICINO_DEVICE void sample_whole_cloud(const SampleParams& params, const Cloud& cloud) {
  __shared__ typename Shortlist<config>::Partials partials;
  Shortlist<config> list(params, cloud, partials, [](int slot) { return slot; });
  const int start = params.start_in(cloud);
  list.set_distances([&](int slot) { return starting_rank(slot, start); });
  const auto first = list.farthest();
  list.set_distances([&](int) { return params.ceiling; });
  list.pad(list.sample(first, {-1, no_index}, 0, params.count));
}

// Helpers are spread evenly over the rows.
VICINO_DEVICE Cloud cloud_of_block(const Batch& batch) {
  const int helper = blockIdx.x - batch.clouds;
  if (helper < 0) return batch.cloud(blockIdx.x);
  const i64 helpers = gridDim.x - batch.clouds;
  return batch.cloud_at(static_cast<int>((2 * helper + 1) * i64{batch.rows} / (2 * helpers)));
}

template <SampleConfig config>
VICINO_DEVICE void sample_farthest(const SampleParams& params) {
  follow_previous_kernel();
  const Cloud cloud = cloud_of_block(params.points.batch);
  if constexpr (config.in_rounds) {
    __shared__ typename Rounds<config>::Shared shared;
    if (cloud.size > config.slots()) return Rounds<config>(params, cloud, shared).run();
  }
  if (blockIdx.x == cloud.id) sample_whole_cloud<config>(params, cloud);
}

}  // namespace vicino::kernels
