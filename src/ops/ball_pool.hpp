#pragma once

#include "base/pool_problem.hpp"
#include "vicino/points.hpp"

namespace vicino::ops {

// A grid has 65,535 slices of at least 64 channels. This is a round number under that.
inline constexpr std::int64_t max_channels = 1 << 20;

// Checks a call of ball_pool. Outputs are optional, since plans are made before they exist.
PoolProblem pool_problem(const Points& points, const Clouds& queries, const TensorView& features,
                         double radius, const PoolOptions& options, const PoolOutputs* outputs);

}  // namespace vicino::ops
