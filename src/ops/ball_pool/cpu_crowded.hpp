// Pooling of crowded balls on the CPU, in a time that follows their surfaces and not their points.
#pragma once

#include "ops/ball_pool/ball_pool.hpp"

namespace vicino::cpu {

// Whether that is possible, and by a sample of the pairs, faster than listing each ball's points.
bool is_crowded(const PoolProblem& problem);

// Each child of a k-d tree gets the maximum or the sum of its points' features, which stands for
// them in every ball that holds its box. There is no cap, and no winners are wanted.
void pool_crowded(const PoolProblem& problem,
                  const VectorLoops& loops = *supported_loops().front());

}  // namespace vicino::cpu
