// Checks and dispatch that the searching operators share.
#pragma once

#include "base/point_problems.hpp"
#include "cpu/ball_search.hpp"
#include "gpu/balls.hpp"
#include "ops/clouds.hpp"

namespace vicino::ops {

// A PointIndex gives its snapshot.
CheckedClouds check_points(const Points& points);

struct CheckedPair {
  CheckedClouds points;
  CheckedClouds queries;

  CheckedPair(const Points& points, const Clouds& queries);
  kernels::CoordinateTypes types() const;

  // An output with a row of `columns` for each query, or else one element.
  TensorView per_query(DType dtype, std::optional<std::int64_t> columns = {}) const;
};

SearchProblem search_problem(const Points& points, const CheckedPair& pair, double radius,
                             bool closed, std::optional<std::int64_t> max_neighbors);

// Both use the grid of a PointIndex where they can.
cpu::BallSearch on_cpu(const SearchProblem& problem, const Points& points);
gpu::BallSearch on_gpu(const SearchProblem& problem, const Points& points,
                       const Execution& execution = {});

}  // namespace vicino::ops
