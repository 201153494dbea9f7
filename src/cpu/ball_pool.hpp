#pragma once

#include "cpu/ball_search.hpp"

namespace vicino::cpu {

void ball_pool(const PoolProblem& problem, const BallSearch& search);

// Each sum gets its terms in one order, whatever the number of threads.
void ball_pool_backward(const PoolProblem& problem, const Gradients& gradients,
                        const BallSearch& search);

}  // namespace vicino::cpu
