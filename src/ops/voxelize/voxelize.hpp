#pragma once

#include "points/search.hpp"
#include "voxels/distinct.hpp"

namespace vicino::ops {

// Sets the call's device, and notes its lengths and offsets.
kernels::PointCells check_cells(const Searched<TensorView>& points, const VoxelGrid& grid,
                                Operator& call);

template <class View>
struct VoxelizeArgs {
  Searched<View> source;
  std::array<double, 3> size{1, 1, 1}, origin{};
  Maybe<Cells> shape{};
  Maybe<SizeOf<View>> capacity{};
  VICINO_FIELDS(VoxelizeArgs, source, size, origin, shape, capacity)
};

struct Voxelize final : Operator {
  template <class View>
  using Args = VoxelizeArgs<View>;
  static constexpr OpInfo info{
      .name = "voxelize", .outputs = {"sites", "needed", "voxel_of_point"}, .discrete = true};

  explicit Voxelize(const Args<TensorView>& args);

  template <class View>
  static std::vector<View> layouts(const Args<View>& args) {
    const View& points = args.source.points;
    const SizeOf<View> sites = or_unknown<View>(args.capacity);
    return {layout(points, 0, {sites, 4}, DType::int32), layout(points, 0, {}, DType::int32),
            per_row(points, {}, DType::int32)};
  }

  void on_cpu(Buffers& buffers) const override;
  Prepared plan(const Limits& limits) const override;

  DistinctSites<kernels::PointCells> cells;
};

}  // namespace vicino::ops
