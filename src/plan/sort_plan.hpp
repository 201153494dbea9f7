// The sizes and the memory layout of the GPU's counting sort.
#pragma once

#include <cstddef>

#include "points/sort_params.hpp"

namespace vicino::plan {

struct SortPlan {
  kernels::SortConfig config;
  kernels::GridShape grid;
  kernels::CurveBuckets curve;
  kernels::QueryOrder order;
  int points;   // rows to sort into the grid; 0 if there is one already
  int queries;  // rows to put in order; 0 if they are taken as they come
  int first_query_bucket;
  int tiles;

  // Byte offsets in the sort's memory, which starts with the table.
  std::size_t tickets;
  std::size_t sorted_points;
  std::size_t sorted_queries;
  std::size_t size;
};

inline constexpr int sort_launches = 4;

// `points` is null if a grid of this shape exists. `queries` may be an empty batch.
SortPlan plan_sort(kernels::CoordinateTypes types, const kernels::GridShape& grid,
                   const kernels::Batch* points, const kernels::Batch& queries);

SortPlan plan_curve_sort(kernels::CoordinateTypes types, const kernels::Batch& points);

}  // namespace vicino::plan
