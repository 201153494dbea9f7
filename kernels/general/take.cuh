// Reads x at the indices. An index out of range gives zeros.
#pragma once

#include "general/indexing.cuh"

namespace vicino::kernels {

template <IndexingConfig config>
VICINO_DEVICE void take(const IndexingParams& params) {
  with_place<config>(params, [&](const int* offsets, IndexTensors::Place place) {
    ElementRun<config.type, config.width> run{};
    if (place.is_valid) run = run_at<config>(params.x, place.offset);
    run_at<config>(params.other, offsets[IndexTrack::other]) = run;
  });
}

}  // namespace vicino::kernels
