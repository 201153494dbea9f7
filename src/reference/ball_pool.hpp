#pragma once

#include "base/pool_problem.hpp"

namespace vicino::reference {

// Tests every point against every query. Sums are taken in long double.
void ball_pool(const PoolProblem& problem);

}  // namespace vicino::reference
