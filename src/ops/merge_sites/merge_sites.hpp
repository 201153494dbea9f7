#pragma once

#include "sparse/merge.hpp"
#include "voxels/distinct.hpp"

namespace vicino::ops {

template <class View>
struct MergeSitesArgs {
  View sites;
  Cells stride{1, 1, 1};
  Maybe<SizeOf<View>> capacity{};
  VICINO_FIELDS(MergeSitesArgs, sites, stride, capacity)
};

// Voxelize, for sites in place of points.
struct MergeSites final : Operator {
  template <class View>
  using Args = MergeSitesArgs<View>;
  static constexpr OpInfo info{
      .name = "merge_sites", .outputs = {"sites", "needed", "voxel_of_row"}, .discrete = true};

  explicit MergeSites(const Args<TensorView>& args);

  template <class View>
  static std::vector<View> layouts(const Args<View>& args) {
    const View& sites = args.sites;
    return {layout(sites, 0, {or_unknown<View>(args.capacity), 4}, DType::int32),
            layout(sites, 0, {}, DType::int32), layout(sites, 1, {}, DType::int32)};
  }

  void on_cpu(Buffers& buffers) const override;
  Prepared plan(const Limits& limits) const override;

  DistinctSites<kernels::CoarseCells> cells;
};

}  // namespace vicino::ops
