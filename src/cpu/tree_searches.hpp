// The operators that search a k-d tree.
#pragma once

#include "base/point_problems.hpp"
#include "cpu/vector_loops.hpp"

namespace vicino::cpu {

void knn(const NearestProblem& problem, const VectorLoops& loops = *supported_loops().front());
void farthest_points(const SampleProblem& problem,
                     const VectorLoops& loops = *supported_loops().front());

}  // namespace vicino::cpu
