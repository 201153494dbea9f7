// The host side of the GPU's counting sort: its sizes, workspace and launches.
#pragma once

#include "call/prepared.hpp"
#include "index/sort_params.hpp"
#include "points/search.hpp"

namespace vicino {

// Where testing every pair beats sorting the points first.
struct BruteForceLimits {
  int always_points;   // in a typical cloud
  int at_most_points;  // likewise, if the pairs are few enough
  int pairs;           // of a query and a point
};

bool brute_force_wins(const kernels::Batch& points, kernels::i64 queries, BruteForceLimits limits);

// A kernels::Gate whose word is in the workspace.
struct PlannedGate {
  std::optional<std::size_t> picked;
  int way = 0;

  kernels::Gate in(const Buffers& buffers) const {
    return {picked ? buffers.scratch<int>(*picked) : nullptr, way};
  }
};

struct CurveOptions {
  int crowd;            // a bucket of more points than this is sorted further
  int shift = 0;        // at least; see CurveBuckets
  int spare_zeros = 0;  // words that the sort clears for the caller
};

class SortPlan {
 public:
  // Sorts into a hashed grid. `points` is null if that grid exists, and `queries` has no rows if
  // they keep their order. Buckets of more than `crowd` points are sorted by row.
  SortPlan(Prepared& call, kernels::CoordinateTypes types, const kernels::GridShape& grid,
           const kernels::Clouds* points, const kernels::Clouds& queries, int crowd,
           int spare_zeros = 0);

  // Sorts into Morton order.
  SortPlan(Prepared& call, kernels::CoordinateTypes types, const kernels::Clouds& points,
           const CurveOptions& options);

  void add_launches(Prepared& call, const PlannedGate& gate = {}) const;
  kernels::SortParams params(const Buffers& buffers) const;
  int* spare_zeros(const Buffers& buffers) const;

  const kernels::CurveBuckets& curve() const { return params_.curve; }

 private:
  void reserve(Prepared& call, int point_buckets, int crowd, int spare_zeros);

  kernels::SortConfig config_;
  kernels::SortParams params_{};
  std::size_t table_ = 0, tickets_ = 0, sorted_points_ = 0, sorted_queries_ = 0, frames_ = 0;
  std::size_t counters_ = 0, queue_ = 0, spare_ = 0;
};

}  // namespace vicino
