#include "ops/point_index.hpp"

#include "base/ball.hpp"
#include "gpu/recording.hpp"
#include "ops/gather.hpp"
#include "plan/memory.hpp"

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

// Byte offsets. On a card the sort's memory comes first.
struct Storage {
  std::size_t size;
  std::size_t coordinates;
  std::size_t batch;

  Storage(const ops::CheckedClouds& points, const plan::SortPlan& plan)
      : size(points.xyz.device.is_cuda() ? plan.size : 0),
        coordinates(plan::append(size, plan.points, std::size_t{3} * size_of(points.xyz.dtype))),
        batch(plan::append(size, points.clouds.batch.table_size(), sizeof(int))) {}
};

// Searches that the grid cannot serve read this copy.
TensorView copy_coordinates(const ops::CheckedClouds& points, void* memory, void* stream) {
  const TensorView& xyz = points.xyz;
  const kernels::Batch& batch = points.clouds.batch;
  ops::gather({.params = {batch, batch, points.clouds.xyz, {}, false, 1, nullptr, 3, memory},
               .type = kernel_type(xyz.dtype),
               .weighting = kernels::Weighting::none,
               .weight_type = kernels::Type::float32,
               .device = xyz.device},
              stream);
  return {memory, xyz.dtype, std::span(xyz.shape).first(xyz.rank), xyz.device};
}

}  // namespace

std::size_t PointIndex::storage_size(const Clouds& points) {
  const ops::CheckedClouds checked = ops::check_clouds(points, ops::point_names);
  return checked.xyz.device.is_cuda() ? Storage(checked, plan_index(checked, 1)).size : 0;
}

PointIndex::PointIndex(const Clouds& points, double radius, const Execution& execution) {
  ops::check_radius(radius);
  const ops::CheckedClouds source = ops::check_clouds(points, ops::point_names);
  const plan::SortPlan plan = plan_index(source, radius);
  gpu::record(plan.config);
  const Storage storage(source, plan);
  const Device device = source.xyz.device;
  const auto data = std::make_shared<Data>();
  if (device.is_cuda()) {
    ops::check_workspace(execution, storage.size);
  } else {
    data->host_memory = cpu::Buffer<char>(storage.size);
  }
  char* memory =
      device.is_cuda() ? static_cast<char*>(execution.workspace) : data->host_memory.data();
  auto* table = reinterpret_cast<int*>(memory + storage.batch);

  kernels::Batch batch = source.clouds.batch;
  if (device.is_cuda()) {
    const cuda::ContextScope scope(cuda::card(device));
    kernels::SortParams params = gpu::sort_params(plan, source.clouds, {}, memory);
    params.batch_copy = table;
    gpu::sort(plan, params, cuda::card(device), execution.stream);
    data->grid = gpu::grid_of(params);
  } else {
    for (int i = 0; i < batch.table_size(); ++i) table[i] = batch.entry(i);
    data->grid = cpu::build_grid(source.clouds, plan.config.types, plan.grid);
  }

  if (batch.table != nullptr) batch.table = table;
  batch.table_stride = 1;
  batch.wide_table = false;
  const TensorView xyz = copy_coordinates(source, memory + storage.coordinates, execution.stream);
  data->points = {{batch, ops::rows_of(xyz, batch.packed)}, xyz};
  data->radius = radius;
  data_ = data;
}

double PointIndex::radius() const { return data_->radius; }

}  // namespace vicino
