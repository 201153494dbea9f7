// Chooses how knn runs on a GPU. Needs no GPU.
#pragma once

#include <array>
#include <optional>

#include "base/point_problems.hpp"
#include "plan/sort_plan.hpp"

namespace vicino::plan {

struct TreePlan {
  SortPlan sort;
  int levels;  // of boxes

  // Byte offsets in the workspace, which starts with the sort's memory.
  std::size_t frames;
  std::array<std::size_t, kernels::tree_levels> boxes;
  std::size_t size;
};

struct NearestPlan {
  kernels::NearestConfig config;
  std::optional<TreePlan> tree;

  std::size_t size() const { return tree ? tree->size : 0; }
};

// Small clouds need no tree. `with_tree` gives them one all the same.
NearestPlan plan_nearest(const NearestProblem& problem, bool with_tree = false);

}  // namespace vicino::plan
