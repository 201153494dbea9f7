#include "ops/voxelize/voxelize.hpp"

#include <cmath>

namespace vicino {

using namespace kernels;

PointCells ops::check_cells(const Searched<TensorView>& points, const VoxelGrid& grid,
                            Operator& call) {
  const CheckedClouds checked = check_points(points, call);
  if (checked.clouds.axes != 3) {
    fail_value("points has shape ", shape_of(checked.xyz), "; voxels need 3 coordinates");
  }
  PointCells cells{.points = checked.clouds,
                   .type = kernel_type(checked.xyz.dtype),
                   .size = {},
                   .origin = {},
                   .bounds = check_shape(grid.shape)};
  const DType scalar = scalar_of(checked.xyz.dtype);
  const auto rounded = [&](double value) {
    return scalar == DType::float64 ? value : static_cast<float>(value);
  };
  for (int axis = 0; axis < 3; ++axis) {
    const double size = cells.size[axis] = grid.size[axis];
    const double origin = cells.origin[axis] = grid.origin[axis];
    if (!(rounded(size) > 0) || std::isinf(rounded(size)))
      fail_value("size has ", size, "; it must be finite and above 0 in ", scalar);
    if (!std::isfinite(rounded(origin)))
      fail_value("origin has ", origin, "; it must be finite in ", scalar);
  }
  return cells;
}

ops::Voxelize::Voxelize(const Args<TensorView>& args) {
  const PointCells source = check_cells(args.source, {args.size, args.origin, args.shape}, *this);
  cells = {.source = source, .candidates = source.rows(), .most = source.rows(), .capacity = {}};
  if (args.capacity) cells.capacity = check_size(*args.capacity, "capacity", 0, max_rows);
  outputs = layouts(args);
}

void ops::Voxelize::on_cpu(Buffers& buffers) const {
  const PointCells& source = cells.source;
  cells.on_cpu(buffers);
  if (source.bounds.is_a_shape()) return;
  // Without a shape, no valid point may be dropped.
  for (int row = 0; row < source.rows(); ++row) {
    if (buffers.output<int>(2)[row] >= 0 || source.bounds.holds(source.raw(row))) continue;
    fail_value("point ", row, " is over ", cell_limit, " cells from the origin; use a nearer ",
               "origin or a larger size, or drop such points with a shape");
  }
}

Prepared ops::Voxelize::plan(const Limits& /*limits*/) const {
  Prepared call = blank();
  const cuda::Module& steps =
      instantiate("sparse/distinct.cuh", site_threads, "Distinct<PointCells>",
                  {checking({"insert_cells", site_threads}),
                   {"count_firsts", count_threads},
                   {"write_cells", site_threads}});
  cells.add_to(call, steps, 1);
  return call;
}

std::size_t voxelize_workspace_size(const vicino::Clouds& points) {
  return prepare(ops::Voxelize({.source = ops::searched(points), .capacity = 0})).workspace;
}

void voxelize(const vicino::Clouds& points, const VoxelGrid& grid, const VoxelOutputs& outputs,
              const Execution& execution) {
  ops::Voxelize call(
      {ops::searched(points), grid.size, grid.origin, grid.shape, outputs.sites.shape[0]});
  ops::bind_voxels(call, outputs);
  run(call, execution);
}

}  // namespace vicino
