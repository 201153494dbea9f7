#include "ops/gather/gather.hpp"
#include "points/ball.hpp"
#include "points/gpu_sort.hpp"

namespace vicino {
namespace {

using namespace kernels;

// Fills in `data`. On a card, the index lives on in the workspace. Searches that its grid cannot
// serve read its copy of the coordinates.
struct BuildIndex final : Operator {
  ops::CheckedClouds source;
  CoordinateTypes types;
  std::shared_ptr<PointIndex::Data> data = std::make_shared<PointIndex::Data>();

  BuildIndex(const vicino::Clouds& points, double radius) {
    ops::check_radius(radius);
    source = ops::check_clouds(points, ops::point_names);
    types = {kernel_type(source.xyz.dtype), kernel_type(source.xyz.dtype)};
    device = source.xyz.device;
    data->radius = radius;
    // Its queries are not known. It is sized for a typical share of its points.
    const int rows = source.clouds.batch.rows;
    data->shape =
        grid_shape(ball_limit(radius, true, types.scalar()), types.scalar(), rows, rows / 4);
  }

  std::size_t copy_bytes() const { return element_count(source.xyz) * size_of(types.points); }

  GatherProblem copying(void* to) const {
    GatherParams params{};
    params.points = params.queries = source.clouds.batch;
    params.features = source.clouds.xyz;
    params.width = 1;
    params.channels = 3;
    params.rows = to;
    return {params, types.points};
  }

  void keep_snapshot(void* coordinates, const int* table) const {
    TensorView xyz = ops::per_row(source.xyz, {3}, source.xyz.dtype);
    xyz.data = coordinates;
    Batch batch = source.clouds.batch;
    if (batch.table != nullptr) batch.table = table;
    batch.table_stride = 1;
    batch.wide_table = false;
    data->points = {{batch, ops::rows_of(xyz, batch.packed)}, xyz};
  }

  void on_cpu(Buffers& /*buffers*/) const override {
    const Batch& batch = source.clouds.batch;
    const std::size_t table_at = round_up(copy_bytes(), sizeof(int));
    data->host_memory = cpu::Buffer<char>(table_at + batch.table_size() * sizeof(int));
    auto* table = reinterpret_cast<int*>(&data->host_memory[table_at]);
    for (int i = 0; i < batch.table_size(); ++i) table[i] = batch.entry(i);
    data->grid = cpu::build_grid(source.clouds, types, data->shape);
    cpu::gather(copying(data->host_memory.data()));
    keep_snapshot(data->host_memory.data(), table);
  }

  Prepared plan(const Limits& /*limits*/) const override {
    Prepared call = blank();
    SortPlan sort(call, types, data->shape, &source.clouds, {});
    const std::size_t coordinates = call.reserve(copy_bytes(), 1);
    sort.batch_copy = call.reserve(source.clouds.batch.table_size(), sizeof(int));
    sort.add_launches(call);
    ops::add_gather(call, copying(nullptr), nullptr,
                    [=](const Buffers& buffers, GatherParams& params) {
                      params.rows = buffers.scratch(coordinates);
                    });
    call.steps.emplace_back([=, *this](Buffers& buffers) {
      const SortParams sorted = sort.params(buffers);
      data->grid = DeviceGrid{sorted.grid, sorted.table, sorted.sorted_points};
      keep_snapshot(buffers.scratch(coordinates), sorted.batch_copy);
    });
    return call;
  }
};

}  // namespace

std::size_t PointIndex::storage_size(const vicino::Clouds& points) {
  return prepare(BuildIndex(points, 1)).workspace;
}

PointIndex::PointIndex(const vicino::Clouds& points, double radius, const Execution& execution) {
  const BuildIndex call(points, radius);
  run(call, execution);
  data_ = call.data;
}

double PointIndex::radius() const { return data_->radius; }

}  // namespace vicino
