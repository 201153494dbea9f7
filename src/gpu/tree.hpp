// Builds a tree on a GPU, and searches it for knn.
#pragma once

#include "cuda/card.hpp"
#include "plan/tree_plan.hpp"

namespace vicino::gpu {

// There must be at least one query.
void knn(const NearestProblem& problem, const plan::NearestPlan& plan, const cuda::Card& card,
         const Execution& execution);

}  // namespace vicino::gpu
