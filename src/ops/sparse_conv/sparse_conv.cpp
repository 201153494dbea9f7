#include "ops/sparse_conv/sparse_conv.hpp"

#include <bit>

#include "ops/conv2d/conv2d.hpp"
#include "ops/product_type.hpp"
#include "ops/sparse_map/sparse_map.hpp"

namespace vicino {
namespace {

using namespace kernels;

// Returns its columns.
int check_matrix(const TensorView& rows, const char* name, const TensorView& table) {
  ops::check_tensor(rows, name, table.device, "the map");
  ops::check_product_type(rows, name);
  if (rows.rank != 2 || rows.shape[0] != table.shape[1]) {
    fail_value(name, " has shape ", shape_of(rows), "; it must be (", table.shape[1],
               ", C), with a row for each site");
  }
  return ops::check_size(rows.shape[1], "the number of channels", 1, ops::max_sparse_width);
}

int taps_in(const TensorView& table) { return static_cast<int>(ops::taps_of(table)); }

Pairs check_tables(const ops::PairTables<TensorView>& tables) {
  for (const TensorView& table : {tables.written, tables.read}) {
    ops::check_tensor(table, "the map", tables.written.device, "the map");
    if (table.dtype != DType::int32 || table.rank != 2 || table.shape[0] > ops::max_sparse_width ||
        taps_in(table) < 1 || taps_in(table) > max_taps || table.shape[1] > ops::max_rows ||
        !is_contiguous(table)) {
      fail_value("the map has a table of ", table.dtype, " and shape ", shape_of(table),
                 "; it must come from SparseMap");
    }
  }
  const i64 rows = tables.written.shape[1];
  const int* first = static_cast<const int*>(tables.written.data);
  return {.table = tables.mirrored ? Strided{first + (taps_in(tables.written) - 1) * rows, -rows, 1}
                                   : Strided{first, rows, 1},
          .rows = static_cast<int>(rows),
          .inputs = static_cast<int>(tables.read.shape[1])};
}

ops::SparseConv call_for(const SparseConvInputs& inputs, const SparseMap& map,
                         const SparseConvOptions& options) {
  ops::PairTables<TensorView> tables{.written = map.data().of_outputs,
                                     .read = map.data().of_inputs,
                                     .submanifold = map.data().submanifold,
                                     .mirrored = options.inverse && map.data().submanifold};
  if (options.inverse) std::swap(tables.written, tables.read);
  return ops::SparseConv({inputs.features, inputs.weight, inputs.bias, inputs.residual, tables,
                          options.activation, options.negative_slope});
}

}  // namespace

ops::SparseConv::SparseConv(const Args<TensorView>& args) {
  const auto& [features, weight, bias, residual, map, activation, negative_slope, affine] = args;
  const Pairs pairs = check_tables(map);
  const int channels = check_matrix(features, "features", map.read);
  const std::int64_t taps = taps_in(map.written);
  const std::int64_t filters = weight.shape[0];
  check_like(weight, "weight", layout(features, 0, {filters, taps, channels}, features.dtype),
             "features");
  layer = {
      .type = kernel_type(features.dtype),
      .channels = channels,
      .filters = check_size(filters, "the number of filters", 1, max_sparse_width),
      .taps = static_cast<int>(taps),
      .finish = check_finish(activation, negative_slope, bias.has_value(), residual.has_value())};
  device = features.device;
  outputs = layouts(args);
  params = {.pairs = pairs,
            .features = strided(features),
            .weight = {strided(weight), weight.strides[1]},
            .bias = {},
            .residual = {},
            .out = nullptr};
  schedule = Schedule::after(static_cast<int*>(map.written.data), pairs.rows, layer.taps);
  mirrored = map.mirrored;
  if (bias) {
    check_like(*bias, "bias", layout(weight, 1, {}, weight.dtype), "features");
    params.bias = {bias->data, 0, bias->strides[0]};
  }
  if (affine) {
    check_affine(*affine, filters, device, bias.has_value());
    layer.finish.affine = true;
    params.bias = {affine->data, affine->strides[0], 1};
  }
  if (residual) {
    check_like(*residual, "residual", outputs[0], "features");
    params.residual = strided(*residual);
  }
}

void ops::SparseConv::on_cpu(Buffers& buffers) const {
  SparseConvParams bound = params;
  bound.out = buffers.output(0);
  cpu::sparse_conv(layer, bound);
}

ops::SparseWeightGradient::SparseWeightGradient(const Args<TensorView>& args) {
  const auto& [features, of_output, map] = args;
  const Pairs pairs = check_tables(map);
  layer = {.type = kernel_type(features.dtype),
           .channels = check_matrix(features, "features", map.read),
           .filters = check_matrix(of_output, "the gradient", map.written),
           .taps = taps_in(map.written),
           .finish = {}};
  check_like(of_output, "the gradient", layout(of_output, 2, {}, features.dtype), "features");
  params = {.pairs = pairs,
            .features = strided(features),
            .of_output = strided(of_output),
            .out = nullptr};
  device = features.device;
  outputs = layouts(args);
}

void ops::SparseWeightGradient::on_cpu(Buffers& buffers) const {
  WeightGradientParams bound = params;
  bound.out = buffers.output(0);
  cpu::sparse_weight_gradient(layer, bound);
}

std::size_t sparse_conv_workspace_size(const SparseConvInputs& inputs, const SparseMap& map,
                                       const SparseConvOptions& options) {
  return prepare(call_for(inputs, map, options)).workspace;
}

void sparse_conv(const SparseConvInputs& inputs, const SparseMap& map, const TensorView& out,
                 const SparseConvOptions& options, const Execution& execution) {
  ops::SparseConv call = call_for(inputs, map, options);
  call.bind(0, out, "out");
  if (call.device.is_cuda() && std::bit_cast<std::uintptr_t>(out.data) % chunk_bytes != 0) {
    fail_value("out is misaligned; on a GPU it must start at a multiple of 16 bytes");
  }
  run(call, execution);
}

TileTuning tune_sparse_conv(const SparseConvInputs& inputs, const SparseMap& map,
                            const SparseConvOptions& options, const TuningProgress& progress) {
  return call_for(inputs, map, options).tune(progress);
}

}  // namespace vicino
