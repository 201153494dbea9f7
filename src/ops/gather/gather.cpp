#include "ops/gather/gather.hpp"

#include <bit>

#include "cpu/parallel.hpp"
#include "gather/transpose_params.hpp"
#include "points/gpu_scatter.hpp"

namespace vicino {
namespace {

using namespace kernels;

// The indices as (B,Q,K) or (Q,K), with their batch.
vicino::Clouds with_index_axes(const TensorView& features, const ops::Lookup<TensorView>& lookup) {
  TensorView view = lookup.indices;
  const int rank = features.rank;
  const bool row_a_cloud = lookup.point_offsets && !lookup.query_offsets && view.rank == 2;
  if (view.rank == rank - 1 || row_a_cloud) {
    view.shape[view.rank] = view.strides[view.rank] = 1;
    ++view.rank;
  } else if (view.rank != rank) {
    fail_value("indices has shape ", shape_of(view), ", but features has shape ",
               shape_of(features), "; indices must have as many axes, or one fewer");
  }
  return ops::in_batch(view, lookup.query_lengths, lookup.query_offsets, ops::index_names);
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
    for (int k = 0; members.query_cloud.holds(row) && k < params.width; ++k) {
      ops::check_index(params.raw_index(members.query_cloud, row, k), members.cloud);
    }
  }
}

enum Direction { forward, backward };  // the order of the program's kernels

template <class LaunchFor>
void add_launch(Prepared& call, const GatherProblem& problem, int vector, bool reproducible,
                Direction direction, const LaunchFor& launch_for) {
  const GatherConfig config{problem.type, problem.weighting, problem.weight_type, vector,
                            reproducible};
  const int lane_bits = std::min<int>(5, std::bit_width(problem.params.channels / vector - 1U));
  const i64 blocks = ceil_div<i64>(problem.output_rows() << lane_bits, gather_threads);
  const auto module_of = [&](std::initializer_list<Entry> entries) -> const cuda::Module& {
    return instantiate("gather/gather.cuh", config, "GatherLaunch", entries);
  };
  const Entry gather = checking({"gather_rows", gather_threads});
  const bool has_gradient = is_floating(public_type(problem.type));
  call.launch(
      {has_gradient ? module_of({gather, {"spread_rows", gather_threads}}) : module_of({gather}),
       direction},
      {static_cast<int>(blocks), gather_threads},
      [=, params = problem.params](const Buffers& buffers) {
        GatherLaunch launch{params, lane_bits, {}, buffers.reporter};
        launch_for(buffers, launch);
        return launch;
      });
}

}  // namespace

void ops::add_gather(Prepared& call, const GatherProblem& problem, const void* aligned_like,
                     const std::function<void(const Buffers&, GatherParams&)>& change) {
  const GatherParams& params = problem.params;
  add_launch(call, problem,
             vector_width(params.features, problem.type, params.channels, aligned_like), false,
             forward,
             [=](const Buffers& buffers, GatherLaunch& launch) { change(buffers, launch.gather); });
}

GatherProblem ops::copying(const Batch& batch, const Rows& rows, int channels, Type type,
                           void* to) {
  GatherParams params{};
  params.points = params.queries = batch;
  params.features = rows;
  params.width = 1;
  params.channels = channels;
  params.rows = to;
  return {params, type};
}

std::size_t ops::add_transposition(Prepared& call, const Batch& batch, const Rows& rows,
                                   int channels, Type type) {
  const std::size_t copy = call.reserve(i64{batch.rows} * channels, size_of(type));
  const TransposeConfig config{type, std::min(channels, 32)};
  call.launch(
      {instantiate("gather/transpose.cuh", config, "TransposeParams",
                   {{"transpose_rows", transpose_threads}})},
      {ceil_div(batch.rows, transposed_rows), transpose_threads, ceil_div(channels, config.width)},
      [=](const Buffers& buffers) {
        return TransposeParams{batch, rows, channels, buffers.scratch(copy)};
      });
  return copy;
}

Rows ops::contiguous_rows(const Batch& batch, int channels) {
  return {nullptr, batch.packed ? 0 : i64{batch.capacity} * channels, batch.packed ? channels : 0,
          channels, 1};
}

ops::GatherArgs<TensorView> ops::gather_of(const vicino::Clouds& features,
                                           const vicino::Clouds& indices) {
  return {features.xyz(),
          {.indices = indices.xyz(),
           .point_lengths = features.lengths(),
           .query_lengths = indices.lengths(),
           .point_offsets = features.offsets(),
           .query_offsets = indices.offsets()}};
}

ops::Gather::Gather(const Args<TensorView>& args) {
  const TensorView& rows = args.features;
  const Lookup<TensorView>& lookup = args.lookup;
  const TensorView& indices = lookup.indices;
  if (lookup.weights || args.marks_missing) check_floating(rows, "features");
  const CheckedClouds source =
      check_rows(in_batch(rows, lookup.point_lengths, lookup.point_offsets, feature_names),
                 feature_names, this);
  const int channels =
      check_size(columns_of(rows), "the number of channels of features", 1, max_channels);
  check_tensor(indices, "indices", rows.device, "features");
  check_integers(indices, "indices");
  const CheckedClouds members = check_rows(with_index_axes(rows, lookup), index_names, this);
  check_same_clouds(source.clouds.batch, members.clouds.batch, indices);

  problem = {.params = {.points = source.clouds.batch,
                        .queries = members.clouds.batch,
                        .features = source.clouds.xyz,
                        .indices = members.clouds.xyz,
                        .wide_indices = indices.dtype == DType::int64,
                        .width = check_size(columns_of(members.xyz), "the last axis of indices", 0,
                                            max_rows),
                        .weights = nullptr,
                        .channels = channels,
                        .rows = nullptr,
                        .marks_missing = args.marks_missing},
             .type = kernel_type(rows.dtype)};
  if (const auto& weights = lookup.weights) {
    if (members.xyz.rank > rows.rank)
      fail_value("query_offsets is missing; a weighted sum over a packed batch needs it");
    const TensorView needed = layout(indices, indices.rank, {}, scalar_of(weights->dtype));
    problem.params.weights = check_contiguous(*weights, "weights", needed);
    problem.weighting = lookup.by_distance ? Weighting::inverse_distance : Weighting::given;
    problem.weight_type = kernel_type(needed.dtype);
  }
  device = rows.device;
  outputs = layouts(args);
}

void ops::Gather::on_cpu(Buffers& buffers) const {
  GatherProblem bound = problem;
  bound.params.rows = buffers.output(0);
  // Copies check each index as they read it.
  if (bound.weighting != Weighting::none) check_index_values(bound.params);
  cpu::gather(bound);
}

Prepared ops::Gather::plan(const Limits& /*limits*/) const {
  Prepared call = blank();
  add_gather(call, problem, outputs[0].data,
             [](const Buffers& buffers, GatherParams& params) { params.rows = buffers.output(0); });
  return call;
}

ops::GatherGradient::GatherGradient(const Args<TensorView>& args)
    : deterministic(args.deterministic.is_on()) {
  check_floating(args.gradient, "the gradient");
  outputs = layouts(args);
  Gather forward({stand_in(outputs[0]), args.lookup});
  forward.bind(0, args.gradient, "the gradient");
  problem = forward.problem;
  problem.params.rows = args.gradient.data;
  device = forward.device;
  tables = forward.tables;
}

void ops::GatherGradient::on_cpu(Buffers& buffers) const {
  cpu::gather_backward(problem, {problem.params.rows, buffers.output(0), deterministic});
}

Prepared ops::GatherGradient::plan(const Limits& /*limits*/) const {
  Prepared call = blank();
  const GatherParams& params = problem.params;
  const int vector = vector_width({outputs[0].data, 0, 0, params.channels, 1}, problem.type,
                                  params.channels, params.rows);
  add_scatter(call, {problem.type, deterministic}, i64{params.queries.capacity} * params.width,
              [&](const SumsFor& sums_for) {
                add_launch(call, problem, vector, deterministic, backward,
                           [=](const Buffers& buffers, GatherLaunch& launch) {
                             launch.scatter = sums_for(buffers);
                           });
              });
  return call;
}

void group(const vicino::Clouds& features, const vicino::Clouds& indices, const TensorView& out,
           const Execution& execution) {
  ops::Gather call(ops::gather_of(features, indices));
  call.bind(0, out, "out");
  run(call, execution);
}

}  // namespace vicino
