// From a radius to the numbers that a search runs on.
#pragma once

#include "index/grid.hpp"

namespace vicino {

// The greatest squared distance in the ball, exact in `scalar`. Negative if the ball is empty.
double ball_limit(double radius, bool closed, kernels::Type scalar);

// The grid for balls up to `limit`. Its table takes at most 16 bytes a point and query.
kernels::GridShape grid_shape(double limit, kernels::Type scalar, int points, int queries);

// The table of a grid, set up for balls of `limit`, which is at most the grid's limit.
kernels::GridLookup grid_lookup(const kernels::GridShape& shape, const int* starts, double limit,
                                kernels::Type scalar);

kernels::QueryOrder query_order(const kernels::Batch& queries);

}  // namespace vicino
