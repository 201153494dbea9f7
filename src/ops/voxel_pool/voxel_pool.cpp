#include "ops/voxel_pool/voxel_pool.hpp"

#include <numeric>

#include "cpu/buffer.hpp"
#include "cpu/parallel.hpp"
#include "cpu/vector_loops.hpp"
#include "cuda/stream.hpp"
#include "points/gpu_scatter.hpp"

namespace vicino {

using namespace kernels;

// A batch's rows as one list. Any other tensor is left for the checks to refuse.
static TensorView without_batch(TensorView tensor, int rank, const char* name) {
  if (tensor.rank != rank + 1) return tensor;
  auto& shape = tensor.shape;
  auto& strides = tensor.strides;
  if (shape[0] > 1 && shape[1] > 1 && strides[0] != shape[1] * strides[1])
    fail_value(name, " has gaps between its clouds; each must follow the one before in memory");
  strides = {strides[shape[1] > 1 ? 1 : 0], strides[2]};
  shape = {shape[0] * shape[1], shape[2]};
  tensor.rank = rank;
  return tensor;
}

ops::VoxelPool::VoxelPool(const Args<TensorView>& args) : with_winners(args.with_winners) {
  TensorView features = args.features;
  TensorView voxel_of_point = args.voxel_of_point;
  if (features.rank == 3 && features.shape[0] == voxel_of_point.shape[0]) {
    features = without_batch(features, 2, "features");
    voxel_of_point = without_batch(voxel_of_point, 1, "voxel_of_point");
  }
  const std::int64_t count = args.count;
  check_tensor(voxel_of_point, "voxel_of_point", features.device, "features");
  check_integers(voxel_of_point, "voxel_of_point");
  if (features.rank != 2 || voxel_of_point.rank != 1 ||
      features.shape[0] != voxel_of_point.shape[0]) {
    fail_value("features has shape ", shape_of(args.features), ", and voxel_of_point ",
               shape_of(args.voxel_of_point),
               "; they must be (N, C) and (N), or (B, P, C) and (B, P)");
  }
  const auto reduction = check_choice<Reduction>(args.reduce, Reduce::mean, "reduce", "Reduce");
  config = {{kernel_type(features.dtype), adds(reduction) && args.deterministic.is_on()},
            reduction};
  params = {.features = strided(features),
            .indices = strided(voxel_of_point),
            .wide_indices = voxel_of_point.dtype == DType::int64,
            .rows = check_size(features.shape[0], "the number of rows", 0, max_rows),
            .channels = check_features(features, features),
            .voxels = check_size(count, "count", 0, max_rows),
            .counts = nullptr,
            .winners = nullptr,
            .scatter = {}};
  device = features.device;
  outputs = layouts(args);
  runs_when_empty = device.is_cuda() && params.rows > 0;  // to check the indices
  for (int row = 0; !device.is_cuda() && row < params.rows; ++row) {
    if (const i64 index = params.raw_index(row); index < -1 || index >= count) {
      fail_value("voxel_of_point holds ", index, ", but count is ", count,
                 "; an index must be below that, or -1 for none");
    }
  }
}

// It lists each voxel's rows in order, so sums do not depend on the threads.
void ops::VoxelPool::on_cpu(Buffers& buffers) const {
  std::vector<int> ends(params.voxels + 1);
  for (int row = 0; row < params.rows; ++row) ++ends[params.voxel_of(row) + 1];
  std::exclusive_scan(ends.begin(), ends.end(), ends.begin(), 0);
  const cpu::Buffer<int> members(params.rows);
  for (int row = 0; row < params.rows; ++row) members[ends[params.voxel_of(row) + 1]++] = row;

  const i64 channels = params.channels;
  const i64 row_bytes = channels * size_of(config.sums.type);
  const auto reduce = (*cpu::supported_loops().front()->reduce)[static_cast<int>(config.sums.type)];
  const i64 per_voxel = (channels + 16) * (params.rows / params.voxels + 1);
  cpu::parallel_each(
      params.voxels, static_cast<int>(ceil_div<i64>(1 << 16, per_voxel)), [&](int i) {
        cpu::RowReduction rows{.start = params.features.data,
                               .row_stride = params.features.row_stride,
                               .column_stride = params.features.column_stride,
                               .channels = params.channels,
                               .reduction = config.reduction,
                               .indices = members.data() + ends[i],
                               .count = ends[i + 1] - ends[i],
                               .out = buffers.output<char>(0) + i * row_bytes,
                               .winners = nullptr};
        if (int* counts = buffers.output<int>(1)) counts[i] = rows.count;
        rows.count > 0 ? reduce(rows) : void(std::memset(rows.out, 0, row_bytes));
        if (!with_winners) return;
        rows.winners = buffers.output<int>(2) + i * channels;
        rows.count > 0 ? reduce(rows) : void(std::fill_n(rows.winners, channels, -1));
      });
}

Prepared ops::VoxelPool::plan(const Limits& /*limits*/) const {
  enum Kernel { pool, finish, find_winners };
  Prepared call = blank();
  const cuda::Module& module = instantiate("sparse/pool.cuh", config, "VoxelPoolParams",
                                           {{"pool_voxels", voxel_threads},
                                            {"finish_voxels", voxel_threads},
                                            {"find_winners", voxel_threads}});
  const auto counts_in = [spare =
                              call.reserve(params.voxels, sizeof(int))](const Buffers& buffers) {
    return buffers.output(1) != nullptr ? buffers.output<int>(1) : buffers.scratch<int>(spare);
  };
  const auto add = [&](Kernel kernel, i64 rows, const SumsFor& sums_for) {
    const i64 blocks = std::min<i64>(ceil_div<i64>(rows * params.channels, voxel_threads), 1 << 16);
    call.launch({module, kernel}, {static_cast<int>(blocks), voxel_threads},
                [=, unbound = params](const Buffers& buffers) {
                  VoxelPoolParams bound = unbound;
                  bound.counts = counts_in(buffers);
                  bound.winners = buffers.output<int>(2);
                  bound.scatter = sums_for(buffers);
                  bound.reporter = buffers.reporter;
                  return bound;
                });
  };
  call.steps.emplace_back(
      [=, voxels = params.voxels,
       winners = with_winners ? element_count(outputs[0]) : 0](Buffers& buffers) {
        cuda::fill(counts_in(buffers), 0, voxels * sizeof(int), buffers.execution.stream);
        cuda::fill(buffers.output(2), 0xff, winners * sizeof(int), buffers.execution.stream);
      });
  const SumsFor sums = add_sums(call, config.sums, params.rows,
                                [&](const SumsFor& sums_for) { add(pool, params.rows, sums_for); });
  add(finish, params.voxels, sums);
  if (with_winners) add(find_winners, params.rows, sums);
  return call;
}

std::size_t voxel_pool_workspace_size(const TensorView& features, const TensorView& voxel_of_point,
                                      std::int64_t count, const VoxelPoolOptions& options) {
  return prepare(ops::VoxelPool(
                     {features, voxel_of_point, count, options.reduce, {options.deterministic}}))
      .workspace;
}

void voxel_pool(const TensorView& features, const TensorView& voxel_of_point, const TensorView& out,
                const VoxelPoolOptions& options, const Execution& execution) {
  ops::VoxelPool call(
      {features, voxel_of_point, out.shape[0], options.reduce, {options.deterministic}});
  call.bind(0, out, "out");
  run(call, execution);
}

}  // namespace vicino
