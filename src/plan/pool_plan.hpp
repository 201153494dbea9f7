// Chooses how ball pooling runs on a GPU, from sizes, types and strides alone. Needs no GPU.
#pragma once

#include <cstddef>
#include <optional>
#include <variant>

#include "base/pool_problem.hpp"
#include "plan/sort_plan.hpp"

namespace vicino::plan {

struct GridPlan {
  kernels::GridConfig config;
  std::optional<SortPlan> sort;  // none if the grid exists and the queries are few
  int queries_per_block;
  int piece;
};

using PoolPlan = std::variant<kernels::ScanConfig, GridPlan>;

// `index` is the shape of a grid that exists, or null.
PoolPlan plan_pool(const PoolProblem& problem, const kernels::GridShape* index,
                   int multiprocessors);

// The two methods that `plan_pool` chooses between. A scan needs a finite limit.
kernels::ScanConfig plan_scan(const PoolProblem& problem, int multiprocessors);
GridPlan plan_grid(const PoolProblem& problem, const kernels::GridShape* index,
                   int multiprocessors);

// Neither depends on the problem's outputs.
std::size_t workspace_size(const PoolPlan& plan);
int launches(const PoolPlan& plan);

}  // namespace vicino::plan
