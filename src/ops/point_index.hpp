#pragma once

#include <variant>
#include <vector>

#include "cpu/grid.hpp"
#include "gpu/sort.hpp"
#include "ops/clouds.hpp"

namespace vicino {

struct PointIndex::Data {
  ops::CheckedClouds points;  // their shape and a copy of their batch; coordinates are never read
  double radius;
  std::variant<cpu::Grid, gpu::Grid> grid;
  std::vector<int> batch_copy;  // on the CPU
};

}  // namespace vicino
