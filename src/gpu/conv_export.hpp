#pragma once

#include <string>

#include "plan/conv_plan.hpp"

namespace vicino::gpu {

// One self-contained .cu file that runs a plan on tensors of the problem's sizes and strides.
// The problem has no bias and no residual.
std::string export_source(const ConvProblem& problem, const plan::ConvPlan& plan, int arch);

}  // namespace vicino::gpu
