// For `vicino precompile`: notes the programs that a call would need on a card, whichever device it
// runs on. Sizes change from frame to frame, so a point operator notes those for every size.
// Unless VICINO_RECORD is set, these do nothing.
#pragma once

#include "base/point_problems.hpp"
#include "plan/ball_plan.hpp"
#include "plan/conv_plan.hpp"

namespace vicino::gpu {

void record(const PoolProblem& problem, std::optional<std::int64_t> max_neighbors,
            const Gradients* gradients = nullptr);
void record_lists(const SearchProblem& problem, bool ragged);
void record(const kernels::SortConfig& config);
void record(const NearestProblem& problem);
void record(const SampleProblem& problem);
void record(const GatherProblem& problem, const Gradients* gradients = nullptr);
void record(const LiftProblem& problem);

// `used` is the plan that runs, if the call is on a card.
void record(const ConvProblem& problem, const std::optional<ConvConfig>& config,
            const std::optional<plan::ConvPlan>& used);

}  // namespace vicino::gpu
