#pragma once

#include "base/pool_problem.hpp"
#include "cpu/grid.hpp"
#include "cpu/vector_loops.hpp"

namespace vicino::cpu {

// The grid that suits a call, or none if scanning is cheaper.
std::optional<kernels::GridShape> choose_grid(const PoolProblem& problem);

// Searches `grid`, or one built for this call if it is null.
void ball_pool(const PoolProblem& problem, const Grid* grid,
               const VectorLoops& loops = *supported_loops().front());

}  // namespace vicino::cpu
