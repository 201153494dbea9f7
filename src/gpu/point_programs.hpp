// The source that instantiates each point kernel for one configuration.
#pragma once

#include "base/point_problems.hpp"
#include "cuda/program.hpp"
#include "points/sort_params.hpp"

namespace vicino::gpu {

// Those with several kernels list them in order.
cuda::Program sort_program(const kernels::SortConfig& config);      // clear, count, sum, place
cuda::Program tree_program(const kernels::CoordinateTypes& types);  // frames, boxes
cuda::Program gather_program(const kernels::GatherConfig& config);  // forward, backward
cuda::Program lift_program(const kernels::Type& type);
cuda::Program scan_program(const kernels::ScanConfig& config);
cuda::Program grid_program(const kernels::GridConfig& config);
cuda::Program offsets_program(const int& warps);
cuda::Program winners_program(const kernels::ScatterConfig& config);
cuda::Program finish_program(const kernels::ScatterConfig& config);
cuda::Program nearest_program(const kernels::NearestConfig& config);
cuda::Program sample_program(const kernels::SampleConfig& config);

}  // namespace vicino::gpu
