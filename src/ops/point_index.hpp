#pragma once

#include <variant>

#include "cpu/grid.hpp"
#include "gpu/sort.hpp"
#include "ops/clouds.hpp"

namespace vicino {

struct PointIndex::Data {
  ops::CheckedClouds points;  // the snapshot
  double radius;
  std::variant<cpu::Grid, gpu::Grid> grid;
  cpu::Buffer<char> host_memory;  // holds the snapshot on the CPU
};

}  // namespace vicino
