// Launches the operators that search without a radius.
#pragma once

#include "cuda/card.hpp"
#include "plan/tree_plan.hpp"

namespace vicino::gpu {

// There must be at least one query.
void knn(const NearestProblem& problem, const plan::NearestPlan& plan, const cuda::Card& card,
         const Execution& execution);

// There must be at least one cloud and one sample.
void farthest_points(const SampleProblem& problem, const plan::SamplePlan& plan,
                     const cuda::Card& card, const Execution& execution);

}  // namespace vicino::gpu
