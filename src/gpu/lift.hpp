#pragma once

#include "base/point_problems.hpp"
#include "cuda/card.hpp"

namespace vicino::gpu {

// There must be at least one pixel.
void lift(const LiftProblem& problem, const cuda::Card& card, void* stream);

}  // namespace vicino::gpu
