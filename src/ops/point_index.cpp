#include "ops/point_index.hpp"

#include "base/ball.hpp"

namespace vicino {
namespace {

// An index's queries are not known. It is sized for a typical share of its points.
plan::SortPlan plan_index(const ops::CheckedClouds& points, double radius) {
  const kernels::Type type = kernel_type(points.xyz.dtype);
  const kernels::CoordinateTypes types{type, type};
  const int rows = points.clouds.batch.rows;
  const double limit = ball_limit(radius, true, types.scalar());
  return plan::plan_sort(types, grid_shape(limit, types.scalar(), rows, rows / 4),
                         &points.clouds.batch, {});
}

// The sort's memory, then the copy of the lengths or offsets.
std::size_t storage_for(const plan::SortPlan& plan, const kernels::Batch& batch) {
  return plan.size + batch.table_size() * sizeof(int);
}

}  // namespace

std::size_t PointIndex::storage_size(const Clouds& points) {
  const ops::CheckedClouds checked = ops::check_clouds(points, ops::point_names);
  if (!checked.xyz.device.is_cuda()) return 0;
  return storage_for(plan_index(checked, 1), checked.clouds.batch);
}

PointIndex::PointIndex(const Clouds& points, double radius, const Execution& execution) {
  ops::check_radius(radius);
  const auto data = std::make_shared<Data>();
  data->points = ops::check_clouds(points, ops::point_names);
  data->radius = radius;
  kernels::Clouds& clouds = data->points.clouds;
  kernels::Batch& batch = clouds.batch;
  const plan::SortPlan plan = plan_index(data->points, radius);

  int* batch_copy = nullptr;
  if (const Device device = points.xyz().device; device.is_cuda()) {
    ops::check_workspace(execution, storage_for(plan, batch));
    batch_copy = reinterpret_cast<int*>(static_cast<char*>(execution.workspace) + plan.size);
    data->grid = gpu::sort(plan, clouds, {}, batch_copy, cuda::card(device), execution).grid;
  } else {
    for (int i = 0; i < batch.table_size(); ++i) data->batch_copy.push_back(batch.entry(i));
    batch_copy = data->batch_copy.data();
    data->grid = cpu::build_grid(clouds, plan.types, plan.grid);
  }

  if (batch.table != nullptr) batch.table = batch_copy;
  batch.table_stride = 1;
  batch.wide_table = false;
  clouds.xyz = {};
  data_ = data;
}

double PointIndex::radius() const { return data_->radius; }

}  // namespace vicino
