#pragma once

#include "voxels/distinct.hpp"

namespace vicino::ops {

// Its outputs are the sites, the number that is needed, and each point's site.
struct Voxelize final : Operator {
  Voxelize(const vicino::Clouds& points, const VoxelGrid& grid,
           std::optional<std::int64_t> capacity);

  template <class View>
  static std::vector<View> layouts(const View& points, const SizeOf<View>& sites) {
    return {layout(points, 0, {sites, 4}, DType::int32), layout(points, 0, {}, DType::int32),
            per_row(points, {}, DType::int32)};
  }

  void on_cpu(Buffers& buffers) const override;
  Prepared plan(const Limits& limits) const override;

  DistinctSites<kernels::PointCells> cells;
};

}  // namespace vicino::ops
