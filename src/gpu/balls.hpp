// Launches the operators that search balls.
#pragma once

#include <functional>

#include "gpu/sort.hpp"
#include "plan/ball_plan.hpp"

namespace vicino::gpu {

// One search's place and method.
struct BallSearch {
  const SearchProblem& problem;
  const cuda::Card& card;
  const Grid* index;  // may be null
  Execution execution;
  // Tests force a method with this.
  std::function<plan::BallPlan(const plan::BallWork&)> planner{};

  plan::BallPlan plan(const plan::BallWork& work) const;
};

// The size is the same for all three.
std::size_t workspace_size(const BallSearch& search);

void ball_pool(const PoolProblem& problem, const BallSearch& search);
void ball_query(const kernels::ListJob& job, const BallSearch& search);

// Waits for the card, to learn how many indices there are.
void radius_search(kernels::i64* offsets, const Allocate& allocate, const BallSearch& search);

}  // namespace vicino::gpu
