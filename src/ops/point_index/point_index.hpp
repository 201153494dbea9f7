#pragma once

#include "call/prepared.hpp"
#include "points/search.hpp"

namespace vicino::ops {

// Fills in `data`: a grid if there is a radius, and otherwise trees. On a GPU, the index lives on
// in the workspace. Without `copies`, the caller keeps the points alive and unchanged.
struct BuildIndex final : Operator {
  BuildIndex(const vicino::Clouds& points, std::optional<double> radius, bool copies);

  void on_cpu(Buffers& buffers) const override;
  Prepared plan(const Limits& limits) const override;

  CheckedClouds source;
  kernels::CoordinateTypes types;
  bool copies;
  std::shared_ptr<PointIndex::Data> data = std::make_shared<PointIndex::Data>();
};

}  // namespace vicino::ops
