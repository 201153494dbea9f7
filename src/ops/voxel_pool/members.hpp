#pragma once

#include "sparse/members.hpp"
#include "voxels/sites.hpp"

namespace vicino::ops {

template <class View>
struct VoxelMembersArgs {
  View voxel_of_point;
  SizeOf<View> count;
  SizeOf<View> max_points = 1;
  VICINO_FIELDS(VoxelMembersArgs, voxel_of_point, count, max_points)
};

struct VoxelMembers final : Operator {
  template <class View>
  using Args = VoxelMembersArgs<View>;
  static constexpr OpInfo info{
      .name = "voxel_members", .outputs = {"members", "counts"}, .discrete = true};

  explicit VoxelMembers(const Args<TensorView>& args);

  template <class View>
  static std::vector<View> layouts(const Args<View>& args) {
    return {layout(args.voxel_of_point, 0, {args.count, args.max_points}, DType::int32),
            layout(args.voxel_of_point, 0, {args.count}, DType::int32)};
  }

  void on_cpu(Buffers& buffers) const override;
  Prepared plan(const Limits& limits) const override;

  kernels::VoxelOfRow voxel_of;
  int most;
};

// The values of each list, its number of rows, and perhaps the lowest row that holds each value.
template <class View>
std::vector<View> pooled_layouts(const View& features, const SizeOf<View>& lists,
                                 bool with_winners) {
  const SizeOf<View>& channels = size_from_end(features, 1);
  std::vector views{layout(features, 0, {lists, channels}, features.dtype),
                    layout(features, 0, {lists}, DType::int32)};
  if (with_winners) views.push_back(layout(features, 0, {lists, channels}, DType::int32));
  return views;
}

template <class View>
struct MemberPoolArgs {
  View features;
  View indices;  // (V,K) int32 rows of the features; a negative one is skipped
  Reduce reduce = Reduce::mean;
  bool has_gaps = false;  // otherwise a list ends at its first negative entry
  bool with_winners = false;
  VICINO_FIELDS(MemberPoolArgs, features, indices, reduce, has_gaps, with_winners)
};

// voxel_pool for lists that may share rows, such as the windows of sparse pooling, or RoI cells.
struct MemberPool final : Operator {
  template <class View>
  using Args = MemberPoolArgs<View>;
  static constexpr OpInfo info{.name = "member_pool", .outputs = {"values", "counts", "winners"}};

  explicit MemberPool(const Args<TensorView>& args);

  template <class View>
  static std::vector<View> layouts(const Args<View>& args) {
    return pooled_layouts(args.features, args.indices.shape[0], args.with_winners);
  }

  void on_cpu(Buffers& buffers) const override;
  Prepared plan(const Limits& limits) const override;

  kernels::MemberPoolConfig config;
  kernels::MemberPoolParams params;  // without its outputs
};

// The steps that voxel_pool shares with these two.

kernels::VoxelOfRow check_voxels(const TensorView& voxel_of_point, std::int64_t count);
void check_voxel_values(const kernels::VoxelOfRow& voxel_of);  // on the CPU

void add_listing(Prepared& call, int rows,
                 const std::function<kernels::ListingParams(const Buffers&)>& params_for);

// With `members`, the lists are at that place in the workspace.
void add_pooling(Prepared& call, kernels::MemberPoolConfig config,
                 const kernels::MemberPoolParams& params, std::optional<std::size_t> members);

}  // namespace vicino::ops
