#pragma once

#include "points/search.hpp"
#include "sparse/lookup.hpp"
#include "voxels/sites.hpp"

namespace vicino::ops {

template <class View>
struct VoxelLookupArgs {
  View sites;
  Searched<View> at;
  std::array<double, 3> size{1, 1, 1}, origin{};
  bool trilinear = true;
  Maybe<View> clouds{};  // for the adapters: each point's cloud, in any order
  VICINO_FIELDS(VoxelLookupArgs, sites, at, size, origin, trilinear, clouds)
};

// The rows of the eight sites whose centres surround each point, and their trilinear weights: a
// weighted `group` of those is interpolate_voxels. Or else just the row of each point's own cell.
// A cell without a site gives -1 and the weight 0, and one with several its first row.
struct VoxelLookup final : Operator {
  template <class View>
  using Args = VoxelLookupArgs<View>;
  static constexpr OpInfo info{
      .name = "voxel_lookup", .outputs = {"rows", "weights"}, .discrete = true};

  explicit VoxelLookup(const Args<TensorView>& args);

  template <class View>
  static std::vector<View> layouts(const Args<View>& args) {
    const View& points = args.at.points;
    if (!args.trilinear) return {per_row(points, {}, DType::int32)};
    return {per_row(points, {8}, DType::int32), per_row(points, {8}, scalar_of(points.dtype))};
  }

  void on_cpu(Buffers& buffers) const override;
  Prepared plan(const Limits& limits) const override;

  kernels::LookupParams params;  // without its memory
};

}  // namespace vicino::ops
