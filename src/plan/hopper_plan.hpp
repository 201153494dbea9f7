// The part of the convolution planner that knows Hopper's loops: im2col and halo.
#pragma once

#include "plan/conv_plan.hpp"

namespace vicino::plan {

PlanOrReason plan_hopper(const ConvProblem& problem, const ConvConfig& config,
                         const Limits& limits);

// Each useful tile, with the stages that suit it. Empty on other architectures.
std::vector<ConvConfig> hopper_configs(const ConvProblem& problem, const Limits& limits);

}  // namespace vicino::plan
