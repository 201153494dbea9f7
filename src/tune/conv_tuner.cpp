#include "tune/conv_tuner.hpp"

#include <algorithm>
#include <atomic>
#include <tuple>

#include "cpu/parallel.hpp"
#include "gpu/conv.hpp"
#include "tune/records.hpp"

namespace vicino::tune {
namespace {

using Verdict = ConvTrial::Verdict;

template <class Step>
void attempt(ConvTrial& trial, Step step) {
  if (trial.verdict != Verdict::right) return;
  try {
    step();
  } catch (const Error& error) {
    trial.verdict = Verdict::failed;
    trial.problem = error.what();
  }
}

}  // namespace

ConvTuning tune_conv(const ConvProblem& problem, std::span<const plan::ConvPlan> plans,
                     const cuda::Card& card, const Launcher& launch,
                     const TuningProgress& progress) {
  const auto count = static_cast<int>(plans.size());
  const auto report = [&](const char* stage, int done) {
    if (progress) progress(stage, done, count);
  };
  std::vector<ConvTrial> trials;
  std::size_t workspace = 0;
  for (const plan::ConvPlan& plan : plans) {
    trials.push_back({plan.config, Verdict::right, 0, ""});
    workspace = std::max(workspace, plan::workspace_size(problem, plan));
  }

  // Only the calling thread reports.
  std::atomic<int> compiled = 0;
  cpu::parallel_for(count, cpu::threads_for(count, 1), [&](int i, int thread) {
    if (thread == 0) report("compiling", compiled);
    attempt(trials[i], [&] { gpu::prepare(plans[i], card); });
    ++compiled;
  });
  report("compiling", count);

  ConvBench bench(problem, card, workspace);
  const auto candidate = [&](int i) {
    return [&, i](const ConvProblem& copy, const Execution& execution) {
      launch(copy, plans[i], card, execution);
    };
  };
  const auto verify_all = [&](const char* stage) {
    for (int i = 0; i < count; ++i) {
      attempt(trials[i], [&] {
        trials[i].problem = bench.verify(candidate(i));
        if (!trials[i].problem.empty()) trials[i].verdict = Verdict::wrong;
      });
      report(stage, i + 1);
    }
  };

  verify_all("verifying");
  // There and back, so that the card's slowing down under load favours nobody.
  for (int turn = 0; turn < 2 * count; ++turn) {
    const int i = std::min(turn, 2 * count - 1 - turn);
    attempt(trials[i], [&] { trials[i].microseconds += bench.microseconds(candidate(i)) / 2; });
    report("timing", (turn + 1) / 2);
  }
  verify_all("verifying again");  // a second chance for a race to show

  std::ranges::stable_sort(trials, {}, [](const ConvTrial& trial) {
    return std::tuple(trial.verdict, trial.microseconds);
  });
  const ConvTrial& best = trials.front();
  if (best.verdict != Verdict::right) {
    fail_runtime("tune_conv2d: no candidate was right. For ", best.config, ": ", best.problem);
  }
  const plan::ConvPlan& winner = *std::ranges::find(plans, best.config, &plan::ConvPlan::config);
  const bool stored = choose_plan(problem, card, winner, best.microseconds);
  return {std::move(trials), stored};
}

}  // namespace vicino::tune
