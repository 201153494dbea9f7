// Launches the counting sort.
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

struct Sorted {
  Grid grid;            // meaningful if the plan builds one
  const void* queries;  // null unless the plan sorts them
};

// Sorts within the workspace. `batch_copy`, if not null, receives the points' lengths or offsets.
Sorted sort(const plan::SortPlan& plan, const kernels::Clouds& points,
            const kernels::Clouds& queries, int* batch_copy, const cuda::Card& card,
            const Execution& execution);

}  // namespace vicino::gpu
