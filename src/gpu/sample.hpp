// farthest_points on a GPU.
#pragma once

#include "cuda/card.hpp"
#include "plan/sample_plan.hpp"

namespace vicino::gpu {

// There must be at least one cloud and one sample.
void farthest_points(const SampleProblem& problem, const plan::SamplePlan& plan,
                     const cuda::Card& card, const Execution& execution);

}  // namespace vicino::gpu
