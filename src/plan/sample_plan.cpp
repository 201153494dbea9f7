#include "plan/sample_plan.hpp"

#include <algorithm>
#include <bit>

#include "plan/memory.hpp"

namespace vicino::plan {

using namespace kernels;

SamplePlan plan_sample(const SampleProblem& problem, int multiprocessors) {
  const Batch& points = problem.params.points.batch;
  for (const auto& [warps, in_registers] : {std::pair{4, 4}, {4, 8}, {4, 16}, {8, 16}}) {
    const SampleConfig config{problem.type, warps, in_registers, false};
    if (points.capacity <= config.slots()) return {config, points.clouds};
  }
  return plan_rounds(problem, multiprocessors);
}

SamplePlan plan_rounds(const SampleProblem& problem, int multiprocessors) {
  const Batch& points = problem.params.points.batch;
  const int clouds = std::max(points.clouds, 1);
  // A hand for each multiprocessor, but enough for a long shortlist, since short rounds are costly.
  // Deal::places needs eight slots a hand.
  const int hands = std::clamp<int>(std::bit_floor<unsigned>(multiprocessors / clouds), 16, 128);
  const SampleConfig config{problem.type, 4, hands == 16 ? 4 : 8, true};

  SamplePlan plan{.config = config,
                  .blocks = points.clouds * std::clamp(4 * multiprocessors / clouds, 1, hands),
                  .hand_bits = std::countr_zero<unsigned>(hands),
                  .listed = config.slots() / hands};
  const bool wide = problem.type == Type::float64;
  append(plan.end, points.clouds, sizeof(Progress));
  plan.candidates = append(plan.end, Deal::places(points.rows),
                           wide ? sizeof(Candidate<double>) : sizeof(Candidate<float>));
  plan.shortlists =
      append(plan.end, points.rows, wide ? sizeof(Neighbour<double>) : sizeof(Neighbour<float>));
  return plan;
}

}  // namespace vicino::plan
