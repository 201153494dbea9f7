// The source that instantiates each point kernel for one configuration.
#pragma once

#include "cuda/program.hpp"
#include "points/pool_params.hpp"

namespace vicino::gpu {

// Its kernels, in order: clear_table, count_rows, sum_counts, place_rows.
cuda::Program sort_program(const kernels::CoordinateTypes& types);
cuda::Program scan_pool_program(const kernels::ScanConfig& config);
cuda::Program grid_pool_program(const kernels::GridConfig& config);

}  // namespace vicino::gpu
