#include "ops/point_index/point_index.hpp"

#include "ops/gather/gather.hpp"
#include "points/ball.hpp"
#include "points/gpu_sort.hpp"
#include "points/kept_trees.hpp"

namespace vicino {
namespace {

using namespace kernels;

std::size_t bytes_of(const TensorView& xyz) { return element_count(xyz) * size_of(xyz.dtype); }

ops::CheckedClouds snapshot_of(const ops::CheckedClouds& source, void* coordinates,
                               const int* table) {
  TensorView xyz = ops::per_row(source.xyz, {source.clouds.axes}, source.xyz.dtype);
  xyz.data = coordinates;
  Batch batch = source.clouds.batch;
  if (batch.table != nullptr) batch.table = table;
  batch.table_stride = 1;
  batch.wide_table = false;
  return {{batch, ops::rows_of(xyz, batch.packed), source.clouds.axes}, xyz};
}

void keep(PointIndex::Data& data, const ops::CheckedClouds& points) {
  data.points = points;
  if (!points.clouds.indexable()) return;
  data.points.trees = std::make_shared<KeptTrees>(points.clouds, kernel_type(points.xyz.dtype));
}

}  // namespace

ops::BuildIndex::BuildIndex(const Args<TensorView>& args) : copies(args.copies) {
  const double radius = args.radius.value_or(0);
  check_radius(radius);
  source = check_points(args.source, *this);
  types = {kernel_type(source.xyz.dtype), kernel_type(source.xyz.dtype)};
  runs_when_empty = true;
  data->radius = args.radius;
  // Its queries are not known. It is sized for a typical share of its points.
  const int rows = source.clouds.batch.rows;
  data->shape =
      grid_shape(ball_limit(radius, true, types.scalar()), types.scalar(), rows, rows / 4);
}

void ops::BuildIndex::on_cpu(Buffers& /*buffers*/) const {
  if (copies) {
    const Batch& batch = source.clouds.batch;
    const std::size_t table_at = round_up(bytes_of(source.xyz), sizeof(int));
    data->host_memory = cpu::Buffer<char>(table_at + batch.table_size() * sizeof(int));
    auto* table = reinterpret_cast<int*>(&data->host_memory[table_at]);
    for (int i = 0; i < batch.table_size(); ++i) table[i] = batch.entry(i);
    cpu::gather(copying(batch, source.clouds.xyz, source.clouds.axes, types.points,
                        data->host_memory.data()));
    keep(*data, snapshot_of(source, data->host_memory.data(), table));
  } else {
    keep(*data, source);
  }
  if (!data->points.trees) return;
  if (data->radius && !source.clouds.wide()) {
    data->grid = cpu::build_grid(source.clouds, types, data->shape);
  } else if (types.scalar() == Type::float64) {
    data->points.trees->in<double>();
  } else {
    data->points.trees->in<float>();
  }
}

Prepared ops::BuildIndex::plan(const Limits& /*limits*/) const {
  Prepared call = blank();
  const Batch& batch = source.clouds.batch;
  const bool searchable = source.clouds.indexable();
  std::optional<SortPlan> sort;
  if (searchable && data->radius) {
    sort.emplace(call, types, data->shape, &source.clouds, kernels::Clouds{}, grid_crowd);
    sort->add_launches(call);
  }
  const auto tree_for =
      searchable && !sort ? add_tree(call, types, source.clouds, batch.rows) : nullptr;

  const std::size_t coordinates =
      call.reserve(copies ? i64{batch.rows} * source.clouds.axes : 0, size_of(types.points));
  const std::size_t table = call.reserve(copies ? batch.table_size() : 0, sizeof(int));
  if (copies) {
    add_gather(call, copying(batch, source.clouds.xyz, source.clouds.axes, types.points, nullptr),
               nullptr, [=](const Buffers& buffers, GatherParams& params) {
                 params.rows = buffers.scratch(coordinates);
               });
    call.launch(
        {instantiate("index/copy_table.cuh", sort_threads, "TableCopy",
                     {checking({"copy_table", sort_threads})})},
        {ceil_div(batch.table_size(), sort_threads), sort_threads},
        [=](const Buffers& buffers) { return TableCopy{batch, buffers.scratch<int>(table)}; });
  }
  call.steps.emplace_back([=, *this](Buffers& buffers) {
    keep(*data, copies
                    ? snapshot_of(source, buffers.scratch(coordinates), buffers.scratch<int>(table))
                    : source);
    if (tree_for) data->points.trees->on_gpu = tree_for(buffers).tree;
    if (!sort) return;
    const SortParams sorted = sort->params(buffers);
    data->grid = DeviceGrid{sorted.grid, sorted.table, sorted.sorted_points};
  });
  return call;
}

static ops::BuildIndex copying_build(const vicino::Clouds& points, std::optional<double> radius) {
  return ops::BuildIndex({.source = ops::searched(points), .radius = radius, .copies = true});
}

std::size_t PointIndex::storage_size(const vicino::Clouds& points) {
  return std::max(prepare(copying_build(points, 1)).workspace,
                  prepare(copying_build(points, {})).workspace);
}

static auto built(const ops::BuildIndex& call, const Execution& execution) {
  run(call, execution);
  return call.data;
}

PointIndex::PointIndex(const vicino::Clouds& points, double radius, const Execution& execution)
    : data_(built(copying_build(points, radius), execution)) {}

PointIndex::PointIndex(const vicino::Clouds& points, const Execution& execution)
    : data_(built(copying_build(points, {}), execution)) {}

double PointIndex::radius() const { return data_->radius.value_or(INFINITY); }

vicino::Clouds PointIndex::points() const {
  const TensorView& xyz = data_->points.xyz;
  const Batch& batch = data_->points.clouds.batch;
  if (batch.table == nullptr) return xyz;
  TensorView table(batch.table, batch.wide_table ? DType::int64 : DType::int32,
                   {batch.table_size()}, xyz.device);
  table.strides[0] = batch.table_stride;
  return batch.packed ? vicino::Clouds::packed(xyz, table) : vicino::Clouds::padded(xyz, table);
}

}  // namespace vicino
