// Launches convolution.
#pragma once

#include "cuda/card.hpp"
#include "plan/conv_plan.hpp"

namespace vicino::gpu {

// Compiles and loads a plan's kernels, which its first launch would do otherwise.
void prepare(const plan::ConvPlan& plan, const cuda::Card& card);

// There must be at least one output.
void conv2d(const ConvProblem& problem, const plan::ConvPlan& plan, const cuda::Card& card,
            const Execution& execution);

}  // namespace vicino::gpu
