// Launches the counting sort. The card's context must be current.
#pragma once

#include "cuda/card.hpp"
#include "plan/sort_plan.hpp"

namespace vicino::gpu {

// The hashed grid in device memory.
struct Grid {
  kernels::GridShape shape;
  const int* starts;
  const void* points;
};

// A sort within `workspace`. The caller may add a place for the batch's copy, or a curve's frames.
kernels::SortParams sort_params(const plan::SortPlan& plan, const kernels::Clouds& points,
                                const kernels::Clouds& queries, void* workspace);

void sort(const plan::SortPlan& plan, const kernels::SortParams& params, const cuda::Card& card,
          void* stream);

inline Grid grid_of(const kernels::SortParams& params) {
  return {params.grid, params.table, params.sorted_points};
}

}  // namespace vicino::gpu
