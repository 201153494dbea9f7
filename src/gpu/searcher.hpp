// Runs a search's kernels.
#pragma once

#include "cuda/launch.hpp"
#include "gpu/balls.hpp"

namespace vicino::gpu {

// Sorts what the plan needs sorted, once, and then serves any work on the same search.
class Searcher {
 public:
  Searcher(const plan::BallPlan& plan, const BallSearch& search);

  template <class Job>
  void collect(const plan::BallPlan& plan, const Job& job) const {
    if (!has_queries()) return;
    if (const auto* grid = std::get_if<plan::GridPlan>(&plan)) {
      const kernels::GridParams<Job> params{search_.problem.params, job, access(*grid)};
      launch(*grid, &params);
    } else {
      const kernels::ScanParams<Job> params{search_.problem.params, job};
      launch(std::get<kernels::ScanConfig>(plan), &params);
    }
  }

 private:
  bool has_queries() const { return search_.problem.params.queries.batch.rows > 0; }
  kernels::GridAccess access(const plan::GridPlan& plan) const;
  void launch(const kernels::ScanConfig& config, const void* params) const;
  void launch(const plan::GridPlan& plan, const void* params) const;

  cuda::ContextScope scope_;
  const BallSearch& search_;
  Grid grid_{};
  const void* sorted_queries_ = nullptr;
};

}  // namespace vicino::gpu
