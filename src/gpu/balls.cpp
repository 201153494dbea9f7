#include "gpu/balls.hpp"

#include "cuda/stream.hpp"
#include "gpu/point_programs.hpp"
#include "gpu/searcher.hpp"

namespace vicino::gpu {

using namespace kernels;

plan::BallPlan BallSearch::plan(const plan::BallWork& work) const {
  if (planner) return planner(work);
  return plan::plan_balls(work, index == nullptr ? nullptr : &index->shape, card.multiprocessors);
}

std::size_t workspace_size(const BallSearch& search) {
  if (search.problem.params.queries.batch.rows == 0) return 0;
  return plan::workspace_size(search.plan(plan::count_work(search.problem)));
}

void ball_pool(const PoolProblem& problem, const BallSearch& search) {
  const plan::BallPlan plan = search.plan(plan::pool_work(problem));
  Searcher(plan, search).collect(plan, problem.job);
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
