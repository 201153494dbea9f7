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

void add_to_winners(const PoolProblem& problem, const Gradients& gradients,
                    const BallSearch& search, const ScatterParams& sums, const Census& census) {
  const SearchParams& sides = problem.search.params;
  const WinnerParams params{.winners = problem.job.winners,
                            .gradient = gradients.of_output,
                            .elements = i64{sides.queries.batch.rows} * problem.channels,
                            .channels = problem.channels,
                            .points = sides.points.batch.rows,
                            .scatter = sums,
                            .census = census};
  // One wave of blocks, so that declining is quick.
  const i64 blocks = clamp<i64>(ceil_div<i64>(params.elements, winner_tile), 1,
                                i64{8} * search.card.multiprocessors);
  static cuda::KernelCache<ScatterConfig> cache(winners_program);
  cuda::launch(cache.get({problem.feature_type, gradients.deterministic}, search.card).front(),
               {static_cast<int>(blocks), winner_threads}, &params, search.card,
               search.execution.stream);
}

void send_to_winners(const PoolProblem& problem, const Gradients& gradients,
                     const BallSearch& search) {
  const cuda::ContextScope scope(search.card);
  scatter(scatter_plan(problem, gradients), gradients.of_features, search.card, search.execution,
          [&](const ScatterParams& sums) { add_to_winners(problem, gradients, search, sums, {}); });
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
  const int queries = problem.search.params.queries.batch.rows;
  const bool may_decline =
      !adds(problem.reduction) && queries > 0 && std::holds_alternative<plan::GridPlan>(plan);
  const Census census{may_decline ? problem.job.counts : nullptr, queries};
  const Searcher searcher(plan, search);
  searcher.collect(plan, FetchJob{gradients.of_output, problem.job.counts, problem.job.winners,
                                  gradients.of_features, census});
  if (!may_decline) return;
  ScatterParams in_place{};
  in_place.sums = gradients.of_features;
  add_to_winners(problem, gradients, search, in_place, census);
}

}  // namespace

std::size_t workspace_size(const PoolProblem& problem, const Gradients& gradients,
                           const BallSearch& search, plan::Delivery delivery) {
  if (delivery == plan::Delivery::fetched) {
    return workspace_size(in_place_of(search, plan::reversed(problem.search)));
  }
  const std::size_t sums = scatter_plan(problem, gradients).size;
  return adds(problem.reduction) ? workspace_size(search) + sums : sums;
}

void ball_pool_backward(const PoolProblem& problem, const Gradients& gradients,
                        const BallSearch& search, plan::Delivery delivery) {
  if (delivery == plan::Delivery::fetched) return fetch_shares(problem, gradients, search);
  (adds(problem.reduction) ? send_shares : send_to_winners)(problem, gradients, search);
}

}  // namespace vicino::gpu
