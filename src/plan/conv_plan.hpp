// Turns a convolution's configuration into kernels, or refuses it. Needs no GPU.
#pragma once

#include <string>
#include <variant>
#include <vector>

#include "base/conv_problem.hpp"
#include "conv/hopper_params.hpp"
#include "conv/stem_params.hpp"
#include "plan/limits.hpp"

namespace vicino::plan {

using ConvKernel =
    std::variant<kernels::DirectConv, kernels::TiledConv, kernels::StemConv, kernels::HopperConv>;

struct ConvPlan {
  ConvConfig config;  // its loop is never automatic
  kernels::Packing packing;
  ConvKernel kernel;

  const kernels::Layer& layer() const {
    return std::visit([](const auto& config) -> const kernels::Layer& { return config.layer; },
                      kernel);
  }
  bool packs() const { return packing.x || packing.weight; }
};

// A plan, or the rest of a sentence that starts with the configuration and says why not.
using PlanOrReason = std::variant<ConvPlan, std::string>;

PlanOrReason try_plan(const ConvProblem& problem, ConvConfig config, const Limits& limits);

// The reason, if `bytes` is too much.
std::optional<std::string> check_shared(int bytes, const Limits& limits, const std::string& advice);

// Throws the reason.
ConvPlan plan_conv(const ConvProblem& problem, const ConvConfig& config, const Limits& limits);

// The valid plans among the usual configurations, best guess first. There is always one.
std::vector<ConvPlan> ranked_plans(const ConvProblem& problem, const Limits& limits);

std::size_t workspace_size(const ConvProblem& problem, const ConvPlan& plan);

}  // namespace vicino::plan
