// Plans the tree that a GPU searches for the nearest points.
#pragma once

#include "points/gpu_sort.hpp"

namespace vicino {

using TreeFor = std::function<kernels::Tree(const Buffers&)>;

cuda::LaunchShape one_warp_each(int count);

// Adds the launches that build a tree, and returns how to find it.
std::function<kernels::TreeParams(const Buffers&)> add_tree(Prepared& call,
                                                            kernels::CoordinateTypes types,
                                                            const kernels::Clouds& points,
                                                            int queries,
                                                            const PlannedGate& gate = {});

// Small clouds need none.
bool needs_tree(const NearestProblem& problem);

// The tree of the problem's PointIndex, or else a new one.
TreeFor tree_of(Prepared& call, const NearestProblem& problem);

}  // namespace vicino
