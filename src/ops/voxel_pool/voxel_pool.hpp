#pragma once

#include "call/prepared.hpp"
#include "sparse/pool_params.hpp"
#include "voxels/sites.hpp"

namespace vicino::ops {

template <class View>
struct VoxelPoolArgs {
  View features, voxel_of_point;
  SizeOf<View> count;
  Reduce reduce = Reduce::mean;
  Deterministic deterministic{};
  bool with_winners = false;  // for each value, the lowest row that holds it, or -1
  VICINO_FIELDS(VoxelPoolArgs, features, voxel_of_point, count, reduce, deterministic, with_winners)
};

struct VoxelPool final : Operator {
  template <class View>
  using Args = VoxelPoolArgs<View>;
  static constexpr OpInfo info{.name = "voxel_pool", .outputs = {"values", "counts", "winners"}};

  explicit VoxelPool(const Args<TensorView>& args);

  template <class View>
  static std::vector<View> layouts(const Args<View>& args) {
    const View& features = args.features;
    const SizeOf<View>& channels = size_from_end(features, 1);
    std::vector views{layout(features, 0, {args.count, channels}, features.dtype),
                      layout(features, 0, {args.count}, DType::int32)};
    if (args.with_winners)
      views.push_back(layout(features, 0, {args.count, channels}, DType::int32));
    return views;
  }

  void on_cpu(Buffers& buffers) const override;
  Prepared plan(const Limits& limits) const override;

  kernels::VoxelPoolConfig config;
  kernels::VoxelPoolParams params;  // without its outputs
  bool with_winners;
};

}  // namespace vicino::ops
