#pragma once

#include "cpu/ball_search.hpp"

namespace vicino::cpu {

void ball_pool(const PoolProblem& problem, const BallSearch& search);

}  // namespace vicino::cpu
