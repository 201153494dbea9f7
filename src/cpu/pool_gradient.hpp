// The gradient of ball_pool on the CPU. Each sum gets its terms in one order, whatever the number
// of threads.
#pragma once

#include "cpu/ball_search.hpp"

namespace vicino::cpu {

// For maxima and minima.
void send_to_winners(const PoolProblem& problem, const Gradients& gradients);

// For sums and means.
void send_shares(const PoolProblem& problem, const Gradients& gradients, const BallSearch& search);

}  // namespace vicino::cpu
