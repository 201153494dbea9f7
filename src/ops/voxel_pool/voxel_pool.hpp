#pragma once

#include "call/prepared.hpp"
#include "sparse/pool_params.hpp"
#include "voxels/sites.hpp"

namespace vicino::ops {

// Its outputs are the values, the rows in each voxel, and for each value the lowest row that holds
// it, or -1. Unless they are wanted, those winners have no channels.
struct VoxelPool final : Operator {
  VoxelPool(const TensorView& features, const TensorView& voxel_of_point, std::int64_t count,
            const VoxelPoolOptions& options, bool with_winners = false);

  template <class View>
  static std::vector<View> layouts(const View& features, const SizeOf<View>& count,
                                   bool with_winners) {
    const SizeOf<View>& channels = size_from_end(features, 1);
    return {layout(features, 0, {count, channels}, features.dtype),
            layout(features, 0, {count}, DType::int32),
            layout(features, 0, {count, with_winners ? channels : 0}, DType::int32)};
  }

  void on_cpu(Buffers& buffers) const override;
  Prepared plan(const Limits& limits) const override;

  kernels::VoxelPoolConfig config;
  kernels::VoxelPoolParams params;  // without its outputs
  bool with_winners;
};

}  // namespace vicino::ops
