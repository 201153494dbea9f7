#include "vicino/conv.hpp"

#include <algorithm>

#include "base/environment.hpp"
#include "cpu/conv.hpp"
#include "cuda/target.hpp"
#include "gpu/conv.hpp"
#include "gpu/conv_export.hpp"
#include "gpu/recording.hpp"
#include "ops/arguments.hpp"
#include "ops/conv_arguments.hpp"
#include "tune/conv_tuner.hpp"
#include "tune/records.hpp"
#include "vicino/detail/tools.hpp"

namespace vicino {
namespace {

constexpr std::size_t tuning_candidates = 40;

// For inputs on the CPU: the architecture in VICINO_ARCH, if it is set.
plan::Limits limits_without_card(int otherwise) {
  const std::string setting = environment("VICINO_ARCH");
  return plan::limits_of(setting.empty() ? otherwise : cuda::choose_code_path(90, setting));
}

// The plan for a call on a card, if it has any work. The CPU needs none, but refuses a
// configuration that a card would, so that programs behave alike on both.
std::optional<plan::ConvPlan> plan_for(const ops::CheckedConv& conv,
                                       const std::optional<ConvConfig>& config) {
  if (conv.is_empty()) return std::nullopt;
  const ConvProblem& problem = conv.problem;
  if (!problem.device.is_cuda()) {
    if (config) plan::plan_conv(problem, *config, limits_without_card(90));
    return std::nullopt;
  }
  const cuda::Card& card = cuda::card(problem.device);
  return config ? plan::plan_conv(problem, *config, plan::limits_of(card))
                : tune::chosen_plan(problem, card);
}

ConvProblem problem_to_plan(const ConvInputs& inputs, const ConvOptions& options) {
  const ops::CheckedConv conv = ops::check_conv(inputs, options);
  if (conv.is_empty()) fail_value("x has no images; planning and tuning need at least one");
  return conv.problem;
}

}  // namespace

TensorView conv2d_output(const ConvInputs& inputs, const ConvOptions& options) {
  return ops::check_conv(inputs, options).output;
}

std::size_t conv2d_workspace_size(const ConvInputs& inputs, const ConvOptions& options,
                                  const std::optional<ConvConfig>& config) {
  const ops::CheckedConv conv = ops::check_conv(inputs, options);
  const auto plan = plan_for(conv, config);
  return plan ? plan::workspace_size(conv.problem, *plan) : 0;
}

void conv2d(const ConvInputs& inputs, const TensorView& out, const ConvOptions& options,
            const std::optional<ConvConfig>& config, const Execution& execution) {
  ops::CheckedConv conv = ops::check_conv(inputs, options);
  ops::set_output(conv, out);
  const auto plan = plan_for(conv, config);
  if (!conv.is_empty()) gpu::record(conv.problem, config, plan);
  if (plan) {
    ops::check_workspace(execution, plan::workspace_size(conv.problem, *plan));
    gpu::conv2d(conv.problem, *plan, cuda::card(out.device), execution);
  } else if (!conv.is_empty()) {
    cpu::conv2d(conv.problem);
  }
}

std::vector<ConvConfig> conv_configs(const ConvInputs& inputs, const ConvOptions& options,
                                     std::optional<int> arch) {
  const ConvProblem problem = problem_to_plan(inputs, options);
  const auto limits = [&] {
    if (arch) return plan::limits_of(*arch);
    return problem.device.is_cuda() ? plan::limits_of(cuda::card(problem.device))
                                    : limits_without_card(75);
  }();
  std::vector<ConvConfig> configs;
  for (const plan::ConvPlan& plan : plan::ranked_plans(problem, limits))
    configs.push_back(plan.config);
  return configs;
}

ConvTuning tune_conv2d(const ConvInputs& inputs, const ConvOptions& options,
                       const TuningProgress& progress) {
  const ConvProblem problem = problem_to_plan(inputs, options);
  if (!problem.device.is_cuda()) fail_value("x is on cpu; only a CUDA card has anything to tune");
  const cuda::Card& card = cuda::card(problem.device);
  const std::vector<plan::ConvPlan> plans = plan::ranked_plans(problem, plan::limits_of(card));
  return tune::tune_conv(problem, std::span(plans).first(std::min(plans.size(), tuning_candidates)),
                         card, gpu::conv2d, progress);
}

std::optional<ConvConfig> detail::chosen_conv_config(const ConvInputs& inputs,
                                                     const ConvOptions& options) {
  const auto plan = plan_for(ops::check_conv(inputs, options), std::nullopt);
  return plan ? std::optional(plan->config) : std::nullopt;
}

std::string detail::conv_source(const ConvInputs& inputs, const ConvOptions& options,
                                const std::optional<ConvConfig>& config, int arch) {
  const ConvProblem problem = problem_to_plan({inputs.x, inputs.weight}, options);
  const plan::Limits limits = plan::limits_of(arch);
  return gpu::export_source(problem,
                            config ? plan::plan_conv(problem, *config, limits)
                                   : plan::ranked_plans(problem, limits).front(),
                            arch);
}

}  // namespace vicino
