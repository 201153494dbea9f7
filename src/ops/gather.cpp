// group and interpolate.
#include "ops/gather.hpp"

#include "base/fail.hpp"
#include "cpu/gather.hpp"
#include "cpu/parallel.hpp"
#include "gpu/gather.hpp"
#include "gpu/recording.hpp"
#include "ops/search.hpp"
#include "plan/memory.hpp"
#include "vicino/detail/training.hpp"

namespace vicino {
namespace {

using namespace kernels;
using detail::Gather;

// The indices as (B,Q,K) or (Q,K), with their batch.
vicino::Clouds with_index_axes(const vicino::Clouds& features, const vicino::Clouds& indices) {
  TensorView view = indices.xyz();
  const int rank = features.xyz().rank;
  const bool row_a_cloud = features.offsets() && !indices.offsets() && view.rank == 2;
  if (view.rank == rank - 1 || row_a_cloud) {
    view.shape[view.rank] = view.strides[view.rank] = 1;
    ++view.rank;
  } else if (view.rank != rank) {
    fail_value("indices has shape ", shape_of(view), ", but features has shape ",
               shape_of(features.xyz()), "; indices must have as many axes, or one fewer");
  }
  return ops::in_batch_of(indices, view);
}

void check_same_clouds(const Batch& points, const Batch& queries, const TensorView& indices) {
  if (queries.packed && !points.packed) {
    fail_value(
        "point_offsets is missing; a packed batch needs both point_offsets and query_offsets");
  }
  if (points.packed && !queries.packed && (indices.rank != 2 || points.clouds != queries.clouds)) {
    fail_value("query_offsets is missing; without it, indices must have a row for each of the ",
               points.clouds, " clouds, but it has shape ", shape_of(indices));
  }
  if (points.clouds != queries.clouds) {
    fail_value("indices has a batch of ", queries.clouds, ", but features has a batch of ",
               points.clouds, "; they must be equal");
  }
}

void check_index_values(const GatherParams& params) {
  for (int row = 0; row < params.queries.rows; ++row) {
    if (row % 4096 == 0) cpu::check_interrupt();
    const Members members{params, row};
    for (int k = 0; members.own.holds(row) && k < params.width; ++k) {
      const i64 index = params.raw_index(members.own, row, k);
      if (index >= -1 && index < members.cloud.size) continue;
      fail_value("indices holds ", index, ", but cloud ", members.cloud.id, " has ",
                 members.cloud.size, " points; an index must be below that, or -1 for none");
    }
  }
}

// The 3 nearest points of each query come first in the workspace.
struct Interpolation {
  ops::CheckedPair pair;
  int channels;
  std::size_t distances = 0;
  std::size_t size = 0;

  Interpolation(const Points& points, const vicino::Clouds& queries, const TensorView& features)
      : pair(points, queries), channels(ops::check_features(features, pair.points.xyz)) {
    const std::size_t neighbours = std::size_t{3} * pair.queries.clouds.batch.rows;
    plan::append(size, neighbours, sizeof(int));
    distances = plan::append(size, neighbours, size_of(pair.types().scalar()));
  }
};

}  // namespace

ops::CheckedGather ops::check_gather(const Gather& call) {
  const TensorView& features = call.features.xyz();
  const TensorView& given = call.indices.xyz();
  const ops::CheckedClouds source = ops::check_clouds(call.features, ops::feature_names);
  const int channels = ops::check_features(features, features);
  ops::check_tensor(given, "indices", features.device, "features");
  ops::check_integers(given, "indices");
  const ops::CheckedClouds members =
      ops::check_rows(with_index_axes(call.features, call.indices), ops::index_names);
  check_same_clouds(source.clouds.batch, members.clouds.batch, given);

  GatherProblem problem{
      .params = {.points = source.clouds.batch,
                 .queries = members.clouds.batch,
                 .features = source.clouds.xyz,
                 .indices = members.clouds.xyz,
                 .wide_indices = given.dtype == DType::int64,
                 .width = ops::check_size(ops::columns_of(members.xyz), "the last axis of indices",
                                          0, ops::max_rows),
                 .weights = nullptr,
                 .channels = channels,
                 .rows = nullptr},
      .type = kernel_type(features.dtype),
      .weighting = Weighting::none,
      .weight_type = Type::float32,
      .device = features.device};
  int axes = given.rank;
  if (call.weights) {
    TensorView needed = given;
    needed.dtype = call.weights->dtype == DType::float64 ? DType::float64 : DType::float32;
    problem.params.weights = ops::check_output(*call.weights, "weights", needed);
    problem.weighting = call.by_distance ? Weighting::inverse_distance : Weighting::given;
    problem.weight_type = kernel_type(needed.dtype);
    axes = members.xyz.rank - 1;
  }
  auto shape = given.shape;
  shape.at(axes) = channels;
  return {problem, {nullptr, features.dtype, std::span(shape).first(axes + 1), features.device}};
}

void ops::gather(const GatherProblem& problem, void* stream) {
  gpu::record(problem);
  if (!problem.device.is_cuda()) return cpu::gather(problem);
  gpu::gather(problem, cuda::card(problem.device), stream);
}

TensorView detail::gather_output(const Gather& call) { return ops::check_gather(call).output; }

void detail::gather(const Gather& call, const TensorView& out, const Execution& execution) {
  auto [problem, needed] = ops::check_gather(call);
  problem.params.rows = ops::check_output(out, "out", needed);
  if (!problem.device.is_cuda()) check_index_values(problem.params);
  ops::gather(problem, execution.stream);
}

std::size_t detail::gather_backward_workspace_size(const Gather& call, bool deterministic) {
  const GatherProblem problem = ops::check_gather(call).problem;
  return problem.device.is_cuda() ? gpu::workspace_size(problem, {nullptr, nullptr, deterministic})
                                  : 0;
}

void detail::gather_backward(const Gather& call, const TensorView& of_output, bool deterministic,
                             const Execution& execution) {
  const auto [problem, output] = ops::check_gather(call);
  const TensorView& result = call.features.xyz();
  const Gradients gradients{ops::check_output(of_output, "the gradient", output),
                            ops::check_output(result, "the result", result), deterministic};
  gpu::record(problem, &gradients);
  if (!problem.device.is_cuda()) return cpu::gather_backward(problem, gradients);
  ops::check_workspace(execution, gpu::workspace_size(problem, gradients));
  gpu::gather_backward(problem, gradients, cuda::card(problem.device), execution);
}

void group(const vicino::Clouds& features, const vicino::Clouds& indices, const TensorView& out,
           const Execution& execution) {
  detail::gather({features, indices}, out, execution);
}

std::size_t interpolate_workspace_size(const Points& points, const vicino::Clouds& queries,
                                       const TensorView& features) {
  const Interpolation call(points, queries, features);
  return features.device.is_cuda() ? call.size + knn_workspace_size(points, queries) : 0;
}

void interpolate(const Points& points, const vicino::Clouds& queries, const TensorView& features,
                 const TensorView& out, const Execution& execution) {
  const Interpolation call(points, queries, features);
  const ops::CheckedPair& pair = call.pair;
  void* rows = ops::check_output(out, "out", pair.per_query(features.dtype, call.channels));
  if (is_empty(out)) return;

  const bool on_card = features.device.is_cuda();
  ops::check_workspace(execution, interpolate_workspace_size(points, queries, features));
  const cpu::Buffer<char> host_memory(on_card ? 0 : call.size);
  char* memory = on_card ? static_cast<char*>(execution.workspace) : host_memory.data();
  KnnOutputs nearest{pair.per_query(DType::int32, 3),
                     pair.per_query(public_type(pair.types().scalar()), 3)};
  nearest.indices.data = memory;
  nearest.squared_distances.data = memory + call.distances;
  knn(points, queries, nearest,
      {execution.stream, memory + call.size, on_card ? execution.workspace_size - call.size : 0});

  const bool packed = pair.points.clouds.batch.packed;
  ops::gather({.params = {.points = pair.points.clouds.batch,
                          .queries = pair.queries.clouds.batch,
                          .features = ops::rows_of(features, packed),
                          .indices = ops::rows_of(nearest.indices, packed),
                          .wide_indices = false,
                          .width = 3,
                          .weights = nearest.squared_distances.data,
                          .channels = call.channels,
                          .rows = rows},
               .type = kernel_type(features.dtype),
               .weighting = Weighting::inverse_distance,
               .weight_type = pair.types().scalar(),
               .device = features.device},
              execution.stream);
}

}  // namespace vicino
