// Every way in which a back end can search balls.
#pragma once

#include <cmath>

#include "base/ball.hpp"
#include "cpu/ball_search.hpp"
#include "gpu/balls.hpp"
#include "support.hpp"

namespace vicino::test {

// Calls `check(search)` with a scan and a grid, at every vector level.
template <class Check>
void for_each_cpu_method(const SearchProblem& problem, Check check) {
  const kernels::SearchParams& params = problem.params;
  for (const bool scan : {false, true}) {
    std::optional shape = grid_shape(params.limit, problem.coordinates.scalar(),
                                     params.points.batch.rows, params.queries.batch.rows);
    if (scan) shape.reset();
    const cpu::Grid grid = cpu::build_grid(params.points, problem.coordinates, shape);
    for (const cpu::VectorLoops* loops : cpu::supported_loops()) {
      SCOPED_TRACE(testing::Message() << loops->name << ", scan " << scan);
      check(cpu::BallSearch(problem, &grid, *loops));
    }
  }
}

// The same on a card. Planning for one multiprocessor gives small problems the plans of large ones.
template <class Check>
void for_each_gpu_method(const SearchProblem& problem, Check check, std::size_t more_workspace) {
  for (const bool scan : {false, true}) {
    if (scan && std::isinf(problem.params.limit)) continue;
    for (const int multiprocessors : {1, 132}) {
      SCOPED_TRACE(testing::Message() << multiprocessors << " multiprocessors, scan " << scan);
      const auto planner = [=](const plan::BallWork& work) -> plan::BallPlan {
        if (scan) return plan::plan_scan(work, multiprocessors);
        return plan::plan_grid(work, nullptr, multiprocessors);
      };
      gpu::BallSearch search{problem, cuda::card(problem.device), nullptr, {}, planner};
      const Workspace workspace(problem.device, workspace_size(search) + more_workspace);
      search.execution = workspace.execution;
      check(search);
    }
  }
}

// The search's type selects the back end of the operator that `check` calls.
template <class Check>
void for_each_method(const SearchProblem& problem, Check check, std::size_t more_workspace = 0) {
  problem.device.is_cuda() ? for_each_gpu_method(problem, check, more_workspace)
                           : for_each_cpu_method(problem, check);
}

}  // namespace vicino::test
