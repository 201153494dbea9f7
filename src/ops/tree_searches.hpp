// knn and farthest_points.
#pragma once

#include "ops/search.hpp"
#include "vicino/detail/training.hpp"

namespace vicino::ops {

// Both check a call. Outputs are optional, since plans are made before they exist.
NearestProblem nearest_problem(const CheckedPair& pair, const KnnOutputs* outputs);
SampleProblem sample_problem(const Points& points, const TensorView* indices,
                             const detail::SampleOptions& options);

}  // namespace vicino::ops
