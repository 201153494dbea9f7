#pragma once

#include "base/point_problems.hpp"

namespace vicino::cpu {

void gather(const GatherProblem& problem);

// Each sum gets its terms in one order, whatever the number of threads.
void gather_backward(const GatherProblem& problem, const Gradients& gradients);

}  // namespace vicino::cpu
