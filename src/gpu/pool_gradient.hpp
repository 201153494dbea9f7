// The gradient of ball_pool on a GPU.
#pragma once

#include "gpu/balls.hpp"

namespace vicino::gpu {

std::size_t workspace_size(const PoolProblem& problem, const Gradients& gradients,
                           const BallSearch& search, plan::Delivery delivery);
void ball_pool_backward(const PoolProblem& problem, const Gradients& gradients,
                        const BallSearch& search, plan::Delivery delivery);

}  // namespace vicino::gpu
