// Launches ball pooling.
#pragma once

#include "gpu/sort.hpp"
#include "plan/pool_plan.hpp"

namespace vicino::gpu {

// `index` is the grid that the plan was made for, or null. There must be at least one query.
void ball_pool(const PoolProblem& problem, const plan::PoolPlan& plan, const Grid* index,
               const cuda::Card& card, const Execution& execution);

}  // namespace vicino::gpu
