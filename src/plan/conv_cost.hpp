// The cost model that ranks convolution plans.
#pragma once

#include "plan/conv_plan.hpp"

namespace vicino::plan {

double estimated_cycles(const ConvProblem& problem, const ConvPlan& plan, const Limits& limits);

}  // namespace vicino::plan
