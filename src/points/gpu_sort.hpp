// The GPU's counting sort: its sizes, its part of the workspace and its launches.
#pragma once

#include <optional>

#include "call/prepared.hpp"
#include "index/sort_params.hpp"
#include "points/search.hpp"

namespace vicino {

class SortPlan {
 public:
  // Into a grid. `points` is null if that grid exists, and `queries` has no rows if they are taken
  // as they come.
  SortPlan(Prepared& call, kernels::CoordinateTypes types, const kernels::GridShape& grid,
           const kernels::Clouds* points, const kernels::Clouds& queries);

  // Along a curve.
  SortPlan(Prepared& call, kernels::CoordinateTypes types, const kernels::Clouds& points);

  void add_launches(Prepared& call) const;
  kernels::SortParams params(const Buffers& buffers) const;

  // An offset in the workspace, which the caller may set before it adds the launches.
  std::optional<std::size_t> frames;

  const kernels::CurveBuckets& curve() const { return params_.curve; }

 private:
  void reserve(Prepared& call, int point_buckets);

  kernels::SortConfig config_;
  kernels::SortParams params_{};
  std::size_t table_ = 0, tickets_ = 0, sorted_points_ = 0, sorted_queries_ = 0;
};

}  // namespace vicino
