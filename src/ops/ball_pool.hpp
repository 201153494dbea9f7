#pragma once

#include "ops/search.hpp"

namespace vicino::ops {

// Checks a call of ball_pool. Outputs are optional, since plans are made before they exist.
PoolProblem pool_problem(const Points& points, const Clouds& queries, const TensorView& features,
                         double radius, const PoolOptions& options, const PoolOutputs* outputs);

}  // namespace vicino::ops
