#include "ops/grouped_mlp/grouped_mlp.hpp"

#include <cmath>

#include "cpu/buffer.hpp"
#include "ops/packed/packed.hpp"
#include "points/clouds.hpp"

namespace vicino {
namespace {

using namespace kernels;
using Optional = std::optional<TensorView>;
using Inputs = ops::MlpArgs<TensorView>;

constexpr int max_width = 1 << 14;

Grouping grouping_of(const Inputs& inputs) {
  if (inputs.indices && inputs.queries.has_value() != inputs.points.has_value())
    fail_value(inputs.points ? "queries" : "points", " is missing; relative positions need both");
  if (inputs.indices) return Grouping::listed;
  if (inputs.queries && inputs.points)
    fail_value("indices is missing; points and queries need them");
  return inputs.queries ? Grouping::single : Grouping::clouds;
}

// It has the batch of `like`, and `rows` rows. Returns its columns.
int check_columns(const Optional& tensor, const char* name, const TensorView& like, i64 rows) {
  if (!tensor) return 0;
  ops::check_tensor(*tensor, name, like.device, "parameters");
  const i64 columns = ops::columns_of(*tensor);
  ops::check_like(*tensor, name, ops::layout(like, like.rank - 2, {rows, columns}, tensor->dtype),
                  "parameters");
  return ops::check_size(columns, "the size of a last axis", 0, ops::max_rows);
}

Groups check_groups(const Inputs& inputs, Device device) {
  const TensorView& source = inputs.of_points();
  const Grouping grouping = grouping_of(inputs);
  const char* name = inputs.features ? "features" : "points";
  ops::check_tensor(source, name, device, "parameters");
  if (source.rank != 2 && source.rank != 3)
    fail_value(name, " has shape ", shape_of(source), "; it must be (P, C) or (B, P, C)");
  const i64 clouds = source.rank == 3 ? source.shape[0] : 1;
  const i64 points = source.shape[source.rank - 2];
  i64 queries = grouping == Grouping::single ? points : 1;
  i64 cap = grouping == Grouping::single ? 1 : points;
  if (inputs.nearest) queries = inputs.nearest->shape[source.rank - 2];
  if (inputs.indices) {
    const TensorView& indices = *inputs.indices;
    ops::check_integers(indices, "indices");
    if (indices.rank != source.rank) {
      fail_value("indices has shape ", shape_of(indices), ", but ", name, " has shape ",
                 shape_of(source), "; indices must have as many axes");
    }
    queries = indices.shape[indices.rank - 2];
    cap = check_columns(indices, "indices", source, queries);
    ops::check_contiguous(indices, "indices", indices);
  }
  if (const double slots = 1.0 * queries * (cap == 1 ? 1 : round_up<i64>(cap, granule_rows));
      std::max<i64>(clouds, 1) * std::max<double>({slots, 1.0 * points, 1.0 * queries}) >
      ops::max_rows) {
    fail_value("there are ", clouds, " clouds of ", points, " points, each with ", queries,
               " groups of ", cap, "; the limit is ", ops::max_rows, " rows");
  }

  const Optional& typed = inputs.points ? inputs.points : inputs.queries;
  const DType scalar = typed ? ops::scalar_of(typed->dtype) : DType::float32;
  const auto xyz = [&](const Optional& tensor, const char* argument, i64 rows) -> const void* {
    if (!tensor) return nullptr;
    return ops::check_contiguous(*tensor, argument,
                                 ops::layout(source, source.rank - 2, {rows, 3}, scalar));
  };
  if (!std::isfinite(static_cast<float>(inputs.position_scale)))
    fail_value("position_scale is ", inputs.position_scale, "; it must be finite in float32");
  return {.grouping = grouping,
          .clouds = static_cast<int>(clouds),
          .points = static_cast<int>(points),
          .queries = static_cast<int>(queries),
          .cap = static_cast<int>(cap),
          .indices = inputs.indices ? inputs.indices->data : nullptr,
          .wide_indices = inputs.indices && inputs.indices->dtype == DType::int64,
          .point_xyz = xyz(inputs.points, "points", points),
          .query_xyz = xyz(inputs.queries, "queries", queries),
          .wide_xyz = scalar == DType::float64,
          .position_scale = static_cast<float>(inputs.position_scale)};
}

FeatureRows feature_rows(const Optional& tensor, const char* name, int rows) {
  if (!tensor) return {};
  ops::check_floating(*tensor, name);
  const Rows strides = ops::rows_of(*tensor, false);
  return {{tensor->data, kernel_type(tensor->dtype)},
          rows,
          strides.cloud_stride,
          strides.row_stride,
          strides.column_stride};
}

void add_layers(MlpWeights& weights, const Inputs& mlp) {
  if (!is_floating(mlp.dtype) || mlp.dtype == DType::float64)
    fail_type("dtype is ", mlp.dtype, "; it must be float16, bfloat16 or float32");
  MlpShape& shape = weights.shape;
  shape.type = kernel_type(mlp.dtype);
  shape.depth = ops::check_size(std::ssize(mlp.widths), "the number of layers", 1, max_layers);
  ops::check_size(i64{shape.step_columns()} + shape.features + shape.query_features,
                  "the number of channels", 1, max_width);
  for (int l = 0; l < shape.depth; ++l) {
    const double slope = mlp.slopes.at(l);
    const double epsilon = mlp.epsilons.at(l);
    shape.filters[l] = ops::check_size(mlp.widths[l], "a layer's width", 1, max_width);
    if (!(slope >= 0) || !(epsilon >= 0) || !std::isfinite(static_cast<float>(slope + epsilon))) {
      fail_value("layer ", l, " has the slope ", slope, " and the epsilon ", epsilon,
                 "; both must be finite, and 0 or more");
    }
    weights.slopes[l] = static_cast<float>(slope);
    weights.epsilons[l] = static_cast<float>(epsilon);
    shape.leaky |= (weights.slopes[l] != 0 ? 1U : 0U) << l;
  }
  const i64 count = shape.first_parameter(shape.depth);
  if (element_count(mlp.parameters) != count) {
    fail_value("the MLP has ", element_count(mlp.parameters), " parameters, but its widths need ",
               count, " for rows of ", shape.step_columns(), " coordinates, ", shape.features,
               " features and ", shape.query_features, " query features");
  }
  weights.parameters = static_cast<const float*>(ops::check_contiguous(
      mlp.parameters, "parameters", ops::layout(mlp.parameters, 0, {count}, DType::float32)));
}

// The forward call, with its outputs bound, and the values' gradient in place of the values.
ops::GroupedMlp forward_of(const ops::MlpGradientArgs<TensorView>& args) {
  if (args.forward.nearest)
    fail_value("an MLP that interpolates its features has no fused gradient");
  Inputs inputs = args.forward;
  inputs.with_winners = true;
  ops::GroupedMlp forward(inputs);
  forward.bind(0, args.gradient, "the gradient");
  forward.bind(1, args.statistics, "statistics");
  forward.bind(2, args.winners, "winners");
  forward.mlp.statistics = static_cast<float*>(args.statistics.data);
  return forward;
}

}  // namespace

ops::MlpArgs<TensorView> ops::mlp_of(const MlpInputs& inputs, const Mlp& mlp) {
  Inputs args{.parameters = mlp.parameters,
              .features = inputs.features,
              .query_features = inputs.query_features,
              .points = inputs.points,
              .queries = inputs.queries,
              .indices = inputs.indices,
              .position_scale = inputs.position_scale,
              .relative = inputs.relative,
              .dtype = mlp.dtype,
              .tf32 = {mlp.tf32}};
  for (const auto& [width, slope, epsilon] : mlp.layers) {
    args.widths.push_back(width);
    args.slopes.push_back(slope);
    args.epsilons.push_back(epsilon);
  }
  return args;
}

ops::GroupedMlp::GroupedMlp(const Args<TensorView>& args)
    : with_statistics(args.with_statistics || args.with_winners), with_winners(args.with_winners) {
  device = args.parameters.device;
  tf32 = args.dtype == DType::float32 && device.is_cuda() ? args.tf32.is_on() : args.tf32.value;
  check_tensor(args.parameters, "parameters", device, "parameters");
  groups = check_groups(args, device);
  if (args.nearest) {
    if (groups.grouping != Grouping::single || !args.squared_distances ||
        columns_of(*args.nearest) != Blend::size) {
      fail_value("nearest must be knn's result for k = 3, with its distances and its queries");
    }
    const Gather gather({args.of_points(),
                         {.indices = *args.nearest,
                          .weights = args.squared_distances,
                          .by_distance = true,
                          .point_offsets = args.point_offsets,
                          .query_offsets = args.query_offsets}});
    nearest = gather.problem;
    tables = gather.tables;
  }
  mlp.shape.positions = args.points.has_value();
  mlp.shape.features = check_columns(args.features, "features", args.of_points(), groups.points);
  mlp.shape.query_features =
      check_columns(args.query_features, "query_features", args.of_points(), groups.queries);
  mlp.shape.relative = args.relative;
  if (args.relative && (!args.indices || mlp.shape.features == 0 ||
                        mlp.shape.features != mlp.shape.query_features)) {
    fail_value("features has ", mlp.shape.features, " channels and query_features ",
               mlp.shape.query_features, "; relative features need as many, and indices");
  }
  features = feature_rows(args.features, "features", groups.points);
  query_features = feature_rows(args.query_features, "query_features", groups.queries);
  add_layers(mlp, args);
  mlp.batch = static_cast<u32>(args.takes_batch);
  outputs = layouts(args);
}

ops::GroupedMlpGradient::GroupedMlpGradient(const Args<TensorView>& args)
    : forward(forward_of(args)), wanted(args.wanted), deterministic(args.deterministic.is_on()) {
  device = forward.device;
  outputs = layouts(args);
  wanted.of_features &= forward.mlp.shape.step_place() > 0;
  wanted.of_coordinates &= forward.mlp.shape.positions;
}

InputGradients ops::input_gradients(const std::vector<TensorView>& outputs,
                                    const Buffers& buffers) {
  const auto output = [&](int number) -> AnyFloats {
    return {is_empty(outputs[number]) ? nullptr : buffers.output(number),
            kernel_type(outputs[number].dtype)};
  };
  return {output(1), output(2), output(3), output(4)};
}

// For a packed batch: the call that counts its indices through all clouds, which then are one.
static std::optional<ops::BatchRows> rows_of_batch(const MlpInputs& inputs, const Inputs& args) {
  if (!inputs.point_offsets && !inputs.query_offsets) return std::nullopt;
  if (!inputs.indices) fail_value("indices is missing; a packed batch needs them");
  return ops::BatchRows({.indices = *inputs.indices,
                         .point_offsets = inputs.point_offsets,
                         .query_offsets = inputs.query_offsets,
                         .point_count = args.of_points().shape[0]});
}

// They come first in the workspace.
static std::size_t bytes_of_rows(const std::optional<ops::BatchRows>& rows) {
  return rows ? round_up<std::size_t>(element_count(rows->outputs[0]) * sizeof(int), 128) : 0;
}

std::size_t grouped_mlp_workspace_size(const MlpInputs& inputs, const Mlp& mlp) {
  const Inputs args = ops::mlp_of(inputs, mlp);
  const std::size_t rows = bytes_of_rows(rows_of_batch(inputs, args));
  return prepare(ops::GroupedMlp(args)).workspace + (mlp.parameters.device.is_cuda() ? rows : 0);
}

void grouped_mlp(const MlpInputs& inputs, const Mlp& mlp, const TensorView& out,
                 const Execution& execution) {
  Inputs args = ops::mlp_of(inputs, mlp);
  Execution rest = execution;
  cpu::Buffer<char> on_host;
  if (std::optional<ops::BatchRows> rows = rows_of_batch(inputs, args)) {
    const std::size_t bytes = bytes_of_rows(rows);
    if (rows->device.is_cuda()) {
      ops::check_workspace(execution, grouped_mlp_workspace_size(inputs, mlp));
      rest = {execution.stream, static_cast<char*>(execution.workspace) + bytes,
              execution.workspace_size - bytes};
    } else {
      on_host = cpu::Buffer<char>(bytes);
    }
    rows->outputs[0].data = rows->device.is_cuda() ? execution.workspace : on_host.data();
    run(*rows, rest);
    args.indices = rows->outputs[0];
  }
  ops::GroupedMlp call(args);
  call.bind(0, out, "out");
  run(call, rest);
}

}  // namespace vicino
