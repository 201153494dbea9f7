// The autotuner: compile, verify, time, remember.
#pragma once

#include <span>

#include "tune/conv_bench.hpp"

namespace vicino::tune {

using Launcher = std::function<void(const ConvProblem&, const plan::ConvPlan&, const cuda::Card&,
                                    const Execution&)>;

// Tries `plans` through `launch`, and makes the fastest right one the problem's choice.
ConvTuning tune_conv(const ConvProblem& problem, std::span<const plan::ConvPlan> plans,
                     const cuda::Card& card, const Launcher& launch,
                     const TuningProgress& progress);

}  // namespace vicino::tune
