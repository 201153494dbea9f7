// Chooses how a search of balls runs on a GPU, from sizes, types and strides alone. Needs no GPU.
#pragma once

#include <cstddef>
#include <optional>
#include <variant>

#include "base/point_problems.hpp"
#include "plan/sort_plan.hpp"

namespace vicino::plan {

// A search, and what is collected from it. The planner sets the rows in flight.
struct BallWork {
  const SearchProblem& search;
  kernels::CollectorConfig collector;
  bool in_order;  // the collector needs ascending indices
};

BallWork pool_work(const PoolProblem& problem);
BallWork list_work(const SearchProblem& search);
BallWork count_work(const SearchProblem& search);

// A gradient is sent by the queries with atomics, or fetched by the points in a reversed search.
enum class Delivery { sent, fetched };

bool can_fetch(const PoolProblem& problem, const Gradients& gradients);
Delivery choose_delivery(const PoolProblem& problem, const Gradients& gradients);
SearchProblem reversed(const SearchProblem& search);
BallWork sending_work(const PoolProblem& problem, const Gradients& gradients);
BallWork fetching_work(const SearchProblem& reversed, const PoolProblem& problem,
                       const Gradients& gradients);

struct GridPlan {
  kernels::GridConfig config;
  std::optional<SortPlan> sort;  // none if the grid exists and the queries are few
  int queries_per_block;
  int piece;
};

using BallPlan = std::variant<kernels::ScanConfig, GridPlan>;

// `index` is the shape of a grid that exists, or null. The method and the sort depend only on the
// search, so all the work on one search can share a sort.
BallPlan plan_balls(const BallWork& work, const kernels::GridShape* index, int multiprocessors);

// The two methods that `plan_balls` chooses between. A scan needs a finite limit.
kernels::ScanConfig plan_scan(const BallWork& work, int multiprocessors);
GridPlan plan_grid(const BallWork& work, const kernels::GridShape* index, int multiprocessors);

// Null if there is none.
const SortPlan* sort_of(const BallPlan& plan);

std::size_t workspace_size(const BallPlan& plan);
int launches(const BallPlan& plan);

}  // namespace vicino::plan
