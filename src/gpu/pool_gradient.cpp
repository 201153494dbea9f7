#include "gpu/pool_gradient.hpp"

#include "gpu/point_programs.hpp"
#include "gpu/scatter.hpp"
#include "gpu/searcher.hpp"

namespace vicino::gpu {
namespace {

using namespace kernels;

plan::ScatterPlan scatter_plan(const PoolProblem& problem, const Gradients& gradients) {
  const SearchParams& params = problem.search.params;
  return plan::plan_scatter({problem.feature_type, gradients.deterministic},
                            i64{params.points.batch.rows} * problem.channels,
                            params.queries.batch.capacity);
}

void send_to_winners(const PoolProblem& problem, const Gradients& gradients,
                     const BallSearch& search) {
  static cuda::KernelCache<ScatterConfig> cache(winners_program);
  const cuda::ContextScope scope(search.card);
  const plan::ScatterPlan plan = scatter_plan(problem, gradients);
  const SearchParams& sides = problem.search.params;
  const i64 elements = i64{sides.queries.batch.rows} * problem.channels;
  scatter(plan, gradients.of_features, search.card, search.execution,
          [&](const ScatterParams& sums) {
            if (elements == 0) return;
            const WinnerParams params{problem.job.winners, gradients.of_output,     elements,
                                      problem.channels,    sides.points.batch.rows, sums};
            cuda::launch(cache.get(plan.config, search.card).front(),
                         {static_cast<int>(ceil_div<i64>(elements, winner_tile)), winner_threads},
                         &params, search.card, search.execution.stream);
          });
}

void send_shares(const PoolProblem& problem, const Gradients& gradients, const BallSearch& search) {
  Execution rest = search.execution;
  rest.workspace = static_cast<char*>(rest.workspace) + workspace_size(search);
  const plan::BallPlan plan = search.plan(plan::sending_work(problem, gradients));
  const Searcher searcher(plan, search);
  scatter(scatter_plan(problem, gradients), gradients.of_features, search.card, rest,
          [&](const ScatterParams& sums) {
            searcher.collect(plan, SendJob{gradients.of_output, problem.job.counts, sums});
          });
}

BallSearch in_place_of(const BallSearch& search, const SearchProblem& reversed) {
  return {reversed, search.card, nullptr, search.execution, search.planner};
}

void fetch_shares(const PoolProblem& problem, const Gradients& gradients,
                  const BallSearch& forward) {
  const SearchProblem reversed = plan::reversed(problem.search);
  const BallSearch search = in_place_of(forward, reversed);
  const plan::BallPlan plan = search.plan(plan::fetching_work(reversed, problem, gradients));
  Searcher(plan, search)
      .collect(plan, FetchJob{gradients.of_output, problem.job.counts, gradients.of_features});
}

}  // namespace

std::size_t workspace_size(const PoolProblem& problem, const Gradients& gradients,
                           const BallSearch& search) {
  if (plan::fetches_shares(problem, gradients)) {
    return workspace_size(in_place_of(search, plan::reversed(problem.search)));
  }
  const std::size_t sums = scatter_plan(problem, gradients).size;
  return adds(problem.reduction) ? workspace_size(search) + sums : sums;
}

void ball_pool_backward(const PoolProblem& problem, const Gradients& gradients,
                        const BallSearch& search) {
  if (!adds(problem.reduction)) return send_to_winners(problem, gradients, search);
  (plan::fetches_shares(problem, gradients) ? fetch_shares : send_shares)(problem, gradients,
                                                                          search);
}

}  // namespace vicino::gpu
