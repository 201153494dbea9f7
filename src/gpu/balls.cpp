#include "gpu/balls.hpp"

#include "base/ball.hpp"
#include "cuda/launch.hpp"
#include "cuda/stream.hpp"
#include "gpu/point_programs.hpp"
#include "gpu/scatter.hpp"

namespace vicino::gpu {
namespace {

using namespace kernels;

// Both return a program's only kernel.
CUfunction kernel_for(const ScanConfig& config, const cuda::Card& card) {
  static cuda::KernelCache<ScanConfig> cache(scan_program);
  return cache.get(config, card).front();
}

CUfunction kernel_for(const GridConfig& config, const cuda::Card& card) {
  static cuda::KernelCache<GridConfig> cache(grid_program);
  return cache.get(config, card).front();
}

// Sorts what the plan needs sorted, once, and then serves any work on the same search.
class Searcher {
 public:
  Searcher(const plan::BallPlan& plan, const BallSearch& search)
      : scope_(search.card), problem_(search.problem), search_(search) {
    const SearchParams& params = problem_.params;
    if (const plan::SortPlan* order = plan::sort_of(plan); order != nullptr && has_queries()) {
      const SortParams sorted =
          sort_params(*order, params.points, params.queries, search.execution.workspace);
      sort(*order, sorted, search.card, search.execution.stream);
      grid_ = grid_of(sorted);
      sorted_queries_ = sorted.sorted_queries;
    }
    if (search.index != nullptr) grid_ = *search.index;
  }

  template <class Job>
  void collect(const plan::BallPlan& plan, const Job& job) const {
    if (has_queries()) std::visit([&](const auto& method) { launch(method, job); }, plan);
  }

 private:
  bool has_queries() const { return problem_.params.queries.batch.rows > 0; }

  template <class Job>
  void launch(const ScanConfig& config, const Job& job) const {
    const ScanParams<Job> params{problem_.params, job};
    launch(config, config.warps * config.queries_per_warp, &params);
  }

  template <class Job>
  void launch(const plan::GridPlan& plan, const Job& job) const {
    const GridLookup lookup = grid_lookup(grid_.shape, grid_.starts, problem_.params.limit,
                                          problem_.coordinates.scalar());
    const GridParams<Job> params{
        problem_.params,
        job,
        {lookup, grid_.points, sorted_queries_, plan.queries_per_block, plan.piece}};
    launch(plan.config, plan.queries_per_block, &params);
  }

  template <class Config>
  void launch(const Config& config, int queries_per_block, const void* params) const {
    const int blocks = ceil_div(problem_.params.queries.batch.rows, queries_per_block);
    cuda::launch(kernel_for(config, search_.card),
                 {blocks, 32 * config.warps, config.collector.rows.slices()}, params, search_.card,
                 search_.execution.stream);
  }

  cuda::ContextScope scope_;
  const SearchProblem& problem_;
  const BallSearch& search_;
  Grid grid_{};
  const void* sorted_queries_ = nullptr;
};

plan::ScatterPlan scatter_plan(const PoolProblem& problem, const Gradients& gradients) {
  const SearchParams& params = problem.search.params;
  return plan::plan_scatter({problem.feature_type, gradients.deterministic},
                            i64{params.points.batch.rows} * problem.channels,
                            params.queries.batch.capacity);
}

}  // namespace

plan::BallPlan BallSearch::plan(const plan::BallWork& work) const {
  if (planner) return planner(work);
  return plan::plan_balls(work, index == nullptr ? nullptr : &index->shape, card.multiprocessors);
}

std::size_t workspace_size(const BallSearch& search) {
  if (search.problem.params.queries.batch.rows == 0) return 0;
  return plan::workspace_size(search.plan(plan::count_work(search.problem)));
}

std::size_t workspace_size(const PoolProblem& problem, const Gradients& gradients,
                           const BallSearch& search) {
  return workspace_size(search) + scatter_plan(problem, gradients).size;
}

void ball_pool(const PoolProblem& problem, const BallSearch& search) {
  const plan::BallPlan plan = search.plan(plan::pool_work(problem));
  Searcher(plan, search).collect(plan, problem.job);
}

void ball_pool_backward(const PoolProblem& problem, const Gradients& gradients,
                        const BallSearch& search) {
  Execution rest = search.execution;
  rest.workspace = static_cast<char*>(rest.workspace) + workspace_size(search);
  const plan::BallPlan plan = search.plan(plan::gradient_work(problem, gradients));
  const Searcher searcher(plan, search);
  scatter(scatter_plan(problem, gradients), gradients.of_features, search.card, rest,
          [&](const ScatterParams& sums) {
            searcher.collect(plan, GradientJob{problem.job, gradients.of_output, sums});
          });
}

void ball_query(const ListJob& job, const BallSearch& search) {
  const plan::BallPlan plan = search.plan(plan::list_work(search.problem));
  Searcher(plan, search).collect(plan, job);
}

void radius_search(i64* offsets, const Allocate& allocate, const BallSearch& search) {
  const plan::BallPlan counting = search.plan(plan::count_work(search.problem));
  const Searcher searcher(counting, search);
  searcher.collect(counting, ListJob{nullptr, 0, nullptr, offsets});

  static cuda::KernelCache<int> cache(offsets_program);
  const OffsetParams params{offsets, search.problem.params.queries.batch.rows};
  void* stream = search.execution.stream;
  cuda::launch(cache.get(offset_warps, search.card).front(), {1, 32 * offset_warps}, &params,
               search.card, stream);
  i64 total = 0;
  cuda::copy_and_wait(&total, offsets + params.lists, sizeof(total), stream);

  int* indices = allocate(total);
  if (total == 0) return;
  searcher.collect(search.plan(plan::list_work(search.problem)),
                   ListJob{indices, 0, nullptr, offsets});
}

}  // namespace vicino::gpu
