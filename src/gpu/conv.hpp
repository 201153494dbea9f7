// Launches convolution.
#pragma once

#include "cuda/card.hpp"
#include "plan/conv_plan.hpp"

namespace vicino::gpu {

inline plan::Limits limits_of(const cuda::Card& card) {
  return plan::limits_of(card.code_path, card.multiprocessors);
}

// Compiles and loads a plan's kernels, which its first launch would do otherwise.
void prepare(const plan::ConvPlan& plan, const cuda::Card& card);

// There must be at least one output.
void conv2d(const ConvProblem& problem, const plan::ConvPlan& plan, const cuda::Card& card,
            const Execution& execution);

}  // namespace vicino::gpu
