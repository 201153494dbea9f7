// The geometry of work that is larger than memory. Points are finite, in float64, on the host.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "index/box.hpp"

namespace vicino::survey {

using Point = kernels::Point<double>;
using Box = kernels::Box<double>;

// The points in an order that keeps close ones together, and runs of them with their boxes.
struct Leaves {
  std::vector<int> order;
  std::vector<int> bounds;  // one more than there are boxes
  std::vector<Box> boxes;
};

Leaves sort_into_leaves(const kernels::Clouds& points, int leaf_size);

// A piece's core has the points from `core.low` up to, but not at, `core.high`. Its margin has the
// others within a squared distance of `around`.
struct Piece {
  Box core;
  Box around;
  double limit;

  bool core_has(const Point& p) const {
    const auto& [low, high] = core;
    return (p.x >= low.x) & (p.x < high.x) & (p.y >= low.y) & (p.y < high.y) & (p.z >= low.z) &
           (p.z < high.z);
  }
};

// Some rows of a block, in the order of its points.
struct Members {
  std::vector<int> rows;
  std::vector<std::int8_t> in_core;  // 0 in the margin
};

// `places` tells where each of the points stands in its block. No two are equal.
Members find_members(const kernels::Clouds& points, const int* places, const Piece& piece);

// Marks the boxes that any of the balls reaches.
void find_reached(std::span<const Box> boxes, const kernels::Clouds& centres,
                  const double* squared_radii, std::int8_t* reached);

// Marks the points that equal no earlier one.
void find_firsts(const kernels::Clouds& points, std::int8_t* firsts);

}  // namespace vicino::survey
