// Plans the tree that a GPU searches for the nearest points.
#pragma once

#include "call/prepared.hpp"
#include "points/search.hpp"

namespace vicino {

using TreeFor = std::function<kernels::Tree(const Buffers&)>;

cuda::LaunchShape one_warp_each(int count);

// Adds the launches that build a tree, and returns how to find it.
TreeFor add_tree(Prepared& call, kernels::CoordinateTypes types, const kernels::Clouds& points,
                 int queries);

// Small clouds need none.
bool needs_tree(const NearestProblem& problem);

// The tree of the problem's PointIndex, or else a new one.
TreeFor tree_of(Prepared& call, const NearestProblem& problem);

}  // namespace vicino
