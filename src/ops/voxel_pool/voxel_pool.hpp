#pragma once

#include "ops/voxel_pool/members.hpp"
#include "sparse/pool_params.hpp"

namespace vicino::ops {

template <class View>
struct VoxelPoolArgs {
  View features, voxel_of_point;
  SizeOf<View> count;
  Reduce reduce = Reduce::mean;
  Deterministic deterministic{};
  bool with_winners = false;  // for each value, the lowest row that holds it, or -1
  Maybe<std::int64_t> max_points{};
  bool with_counts = true;  // they come with the winners in any case
  VICINO_FIELDS(VoxelPoolArgs, features, voxel_of_point, count, reduce, deterministic, with_winners,
                max_points, with_counts)
};

struct VoxelPool final : Operator {
  template <class View>
  using Args = VoxelPoolArgs<View>;
  static constexpr OpInfo info{.name = "voxel_pool", .outputs = {"values", "counts", "winners"}};

  explicit VoxelPool(const Args<TensorView>& args);

  template <class View>
  static std::vector<View> layouts(const Args<View>& args) {
    std::vector views = pooled_layouts(args.features, args.count, args.with_winners);
    if (!args.with_counts && !args.with_winners) views.pop_back();
    return views;
  }

  void on_cpu(Buffers& buffers) const override;
  Prepared plan(const Limits& limits) const override;

  Prepared plan_with_cap() const;

  kernels::VoxelPoolConfig config;
  kernels::VoxelPoolParams params;  // without its outputs
  bool with_winners;
  std::optional<int> most;  // rows of a voxel
};

}  // namespace vicino::ops
