// Turns a convolution's configuration into kernels, or refuses it. Needs no GPU.
#pragma once

#include <climits>
#include <string>
#include <variant>
#include <vector>

#include "conv/depthwise_params.hpp"
#include "conv/few_params.hpp"
#include "conv/grouped_params.hpp"
#include "conv/hopper_params.hpp"
#include "conv/stem_params.hpp"
#include "ops/conv2d/conv2d.hpp"

namespace vicino::conv {

using ConvKernel = std::variant<kernels::DirectConv, kernels::TiledConv, kernels::StemConv,
                                kernels::HopperConv, kernels::DepthwiseConv, kernels::GroupedConv,
                                kernels::FewPixelsConv, kernels::FewFiltersConv>;

struct Family {
  const char* header;
  const char* function;
  const char* params;
};

// In ConvKernel's order.
inline constexpr std::array<Family, 8> families{
    {{"conv/direct.cuh", "direct_conv", "ConvParams"},
     {"conv/tiled.cuh", "tiled_conv", "ConvParams"},
     {"conv/stem.cuh", "stem_conv", "ConvParams"},
     {"conv/hopper.cuh", "hopper_conv", "HopperParams"},
     {"conv/depthwise.cuh", "depthwise_conv", "ConvParams"},
     {"conv/grouped.cuh", "grouped_conv", "ConvParams"},
     {"conv/few_pixels.cuh", "few_pixels_conv", "ConvParams"},
     {"conv/few_filters.cuh", "few_filters_conv", "ConvParams"}}};

struct ConvPlan {
  ConvConfig config;  // its loop is never automatic
  kernels::Packing packing;
  ConvKernel kernel;

  bool packs() const { return packing.x || packing.weight; }
  const Family& family() const { return families.at(kernel.index()); }
  int cluster() const {  // blocks
    const auto* hopper = std::get_if<kernels::HopperConv>(&kernel);
    return hopper != nullptr ? hopper->splits : 1;
  }

  // Returns `call` with this plan's workspace and launches added. With `x_is_packed`, an earlier
  // one has left the input in the workspace.
  Prepared launches(const ConvProblem& problem, const Limits& limits, Prepared call,
                    bool x_is_packed = false) const;
};

// A plan, or the rest of a sentence that starts with the configuration and says why not.
using PlanOrReason = std::variant<ConvPlan, std::string>;

PlanOrReason try_plan(const ConvProblem& problem, ConvConfig config, const Limits& limits);

// Throws the reason.
ConvPlan plan_conv(const ConvProblem& problem, const ConvConfig& config, const Limits& limits);

// The valid plans among the usual configurations, best guess first. There is always one.
std::vector<ConvPlan> ranked_plans(const ConvProblem& problem, const Limits& limits);

double estimated_cycles(const ConvProblem& problem, const ConvPlan& plan, const Limits& limits);

// For the loops im2col and halo: one plan, and each useful tile with the stages that suit it.
PlanOrReason plan_hopper(const ConvProblem& problem, const ConvConfig& config,
                         const Limits& limits);
std::vector<ConvConfig> hopper_configs(const ConvProblem& problem, const Limits& limits);

// The same for the loops depthwise and grouped.
PlanOrReason plan_depthwise(const ConvProblem& problem, const ConvConfig& config,
                            const Limits& limits);
PlanOrReason plan_grouped(const ConvProblem& problem, const ConvConfig& config,
                          const Limits& limits);
std::vector<ConvConfig> group_configs(const ConvProblem& problem);

// The same for the loops few_pixels and few_filters.
PlanOrReason plan_few_pixels(const ConvProblem& problem, const ConvConfig& config,
                             const Limits& limits);
PlanOrReason plan_few_filters(const ConvProblem& problem, const ConvConfig& config,
                              const Limits& limits);
std::vector<ConvConfig> few_configs(const ConvProblem& problem);

// The plan, unless its kernel needs more shared memory or more blocks than there are.
template <class Kernel>
PlanOrReason if_it_fits(const ConvProblem& problem, const ConvConfig& config,
                        kernels::Packing packing, const Kernel& kernel, const Limits& limits) {
  if (kernel.shared_bytes() > limits.shared_bytes)
    return limits.lacks_shared(kernel.shared_bytes(), "a smaller tile");
  if (const kernels::i64 blocks = kernel.blocks(problem.params.extent); blocks > INT_MAX) {
    return concat("needs ", blocks, " blocks; a launch allows ", INT_MAX);
  }
  return ConvPlan{config, packing, kernel};
}

// The best guess, the best of the plain tiles, which serve images of any size, and this GPU's
// choice.
std::vector<Prepared> plans_for_bundles(const ConvProblem& problem, const Limits& limits);

// Each pixel has its channels adjacent, and starts at a multiple of `bytes`.
bool has_runs_of(const kernels::Image& image, kernels::Type type, int bytes);

// There is no bundle, or it has the plan's kernels.
bool is_at_hand(const ConvProblem& problem, const ConvPlan& plan, const Limits& limits);

// The tuned plan, or else the first. It reads the disk at a problem's first call, and never tunes.
ConvPlan chosen_plan(const ConvProblem& problem, const Limits& limits);

void run_on_cpu(const ConvProblem& problem, const Buffers& buffers, cpu::KeptWeights* kept);

// Everything that a timing depends on, beside the machine.
std::string record_key(const ConvProblem& problem);

// Makes the fastest right one the chosen plan. `prepare_copy` gets the tuner's own problem.
ConvTuning tune_plans(
    const ops::Conv2d& call, std::span<const ConvPlan> plans, const cuda::Gpu& gpu,
    const std::function<Prepared(const ConvPlan&, const ConvProblem&)>& prepare_copy,
    const TuningProgress& progress);

}  // namespace vicino::conv
