// Launches gathers of rows, and their gradients.
#pragma once

#include "base/point_problems.hpp"
#include "cuda/card.hpp"

namespace vicino::gpu {

// For the gradient, if `gradients` is not null.
kernels::GatherConfig gather_config(const GatherProblem& problem, const Gradients* gradients);

void gather(const GatherProblem& problem, const cuda::Card& card, void* stream);

std::size_t workspace_size(const GatherProblem& problem, const Gradients& gradients);
void gather_backward(const GatherProblem& problem, const Gradients& gradients,
                     const cuda::Card& card, const Execution& execution);

}  // namespace vicino::gpu
