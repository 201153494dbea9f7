// Chooses how farthest_points runs on a GPU. Needs no GPU.
#pragma once

#include "base/point_problems.hpp"

namespace vicino::plan {

struct SamplePlan {
  kernels::SampleConfig config;
  int blocks;

  // The rest is for rounds.
  int hand_bits = 0;
  int listed = 0;

  // Byte offsets in the workspace, which starts with each cloud's progress.
  std::size_t candidates = 0;
  std::size_t shortlists = 0;
  std::size_t end = 0;

  std::size_t size() const { return end; }
};

// The workspace's size does not depend on `multiprocessors`.
SamplePlan plan_sample(const SampleProblem& problem, int multiprocessors);

// Serves clouds of any size.
SamplePlan plan_rounds(const SampleProblem& problem, int multiprocessors);

}  // namespace vicino::plan
