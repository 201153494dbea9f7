// Every way in which a back end can search balls.
#pragma once

#include <cmath>

#include "points/ball.hpp"
#include "points/cpu_balls.hpp"
#include "points/gpu_balls.hpp"
#include "points/kept_trees.hpp"
#include "support.hpp"

namespace vicino::test {

struct Method {
  const cpu::BallSearch* on_cpu;  // null on a GPU
  Limits limits;
  bool scan;
  bool spread = false;
  bool sieve = false;
  int shard_size = BallChoice{}.shard_size;

  BallChoice choice(const SearchProblem& search) const {
    BallChoice choice = choose_method(search, limits, scan);
    choice.spread = spread;
    choice.sieve = sieve;
    choice.shard_size = shard_size;
    return choice;
  }
  void run(const BallOperator& call, const Buffers& buffers) const {
    run_plan(call.plan_as(limits, choice(call.search)), buffers);
  }
};

// Calls `check(method)` with a scan and a grid. The CPU also has trees, and each at every vector
// level. On a GPU, planning for one multiprocessor gives small problems the plans of large ones.
template <class Check>
void for_each_method(const BallOperator& call, Check check) {
  const SearchProblem& problem = call.search;
  const kernels::SearchParams& params = problem.params;
  for (const bool scan : {false, true}) {
    if (call.device.is_cuda()) {
      if (scan ? !params.points.wide() && std::isinf(params.limit) : !params.points.indexable())
        continue;
      Limits limits = limits_of(gpu_as(0));
      for (const int multiprocessors : {1, 132}) {
        SCOPED_TRACE(testing::Message() << multiprocessors << " multiprocessors, scan " << scan);
        limits.multiprocessors = multiprocessors;
        check(Method{nullptr, limits, scan});
        if (!scan && params.cap == kernels::no_cap) {
          SCOPED_TRACE("small parts");
          check(Method{.on_cpu = nullptr, .limits = limits, .scan = false, .shard_size = 8});
        }
        if (!scan || params.points.wide() || params.points.batch.packed) continue;
        SCOPED_TRACE("sieve");
        check(Method{nullptr, limits, true, false, true});
      }
      if (scan && !params.points.wide() && params.cap == kernels::no_cap) {
        SCOPED_TRACE("spread");
        check(Method{nullptr, limits, true, true});
      }
      continue;
    }
    std::optional shape = grid_shape(params.limit, problem.coordinates.scalar(),
                                     params.points.batch.rows, params.queries.batch.rows);
    if (scan) shape.reset();
    const cpu::Grid grid = cpu::build_grid(params.points, problem.coordinates, shape);
    for (const cpu::VectorLoops* loops : cpu::supported_loops()) {
      SCOPED_TRACE(testing::Message() << loops->name << ", scan " << scan);
      const cpu::BallSearch search(problem, &grid, *loops);
      check(Method{&search, {}, scan});
      if (scan || !params.points.indexable()) continue;
      SCOPED_TRACE("trees");
      SearchProblem with_trees = problem;
      with_trees.trees = std::make_shared<KeptTrees>(params.points, problem.coordinates.points);
      const cpu::BallSearch of_trees(with_trees, nullptr, *loops);
      check(Method{&of_trees, {}, scan});
    }
  }
}

}  // namespace vicino::test
