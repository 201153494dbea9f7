// What Take and Put share. A thread moves one run of adjacent elements.
#pragma once

#include "general/indexing.hpp"
#include "ptx/launch.cuh"

namespace vicino::kernels {

// Calls `visit(offsets, place)` if this thread has an element, and reports a bad index.
template <IndexingConfig config, class Visit>
VICINO_DEVICE void with_place(const IndexingParams& params, Visit visit) {
  const u32 number = blockIdx.x * blockDim.x + threadIdx.x;
  u32 numbers[1] = {min(number, params.count - 1)};
  int offsets[1][IndexTrack::first_index + config.indices] = {};
  params.walk.locate(numbers, offsets);
  follow_previous_kernel();
  if (number >= params.count) return;
  const auto place =
      params.indices.find(config.indices, [&](int track) { return offsets[0][track]; });
  if (!place.is_valid) params.reporter.report(BadValue::axis_index, place.bad_index);
  visit(offsets[0], place);
}

template <IndexingConfig config>
VICINO_DEVICE auto& run_at(void* start, int offset) {
  using T = Element<config.type>;
  return *reinterpret_cast<ElementRun<config.type, config.width>*>(static_cast<T*>(start) + offset);
}

}  // namespace vicino::kernels
