// Tiles depend on the layer alone, so that no number of sites causes a compile.
#include <bit>

#include "ops/sparse_conv/sparse_conv.hpp"

namespace vicino {
namespace {

using namespace kernels;

struct RowsOfTaps {
  TapRows values;
  i64 rows;
  int taps;
  int columns;
};

// Where the tiles find an operand: in place if its rows are whole chunks, or else in a copy.
std::function<const void*(const Buffers&)> in_chunks(Prepared& call, const SparseLayer& layer,
                                                     const RowsOfTaps& operand, bool pad_anyway) {
  const auto& [values, rows, taps, columns] = operand;
  const int element = size_of(layer.type);
  const int padded = layer.chunks_of(columns) * chunk_bytes / element;
  if (!pad_anyway && padded == columns && values.rows.column_stride == 1 &&
      (taps == 1 || values.tap_stride == columns) &&
      (rows <= 1 || values.rows.row_stride == i64{taps} * columns) &&
      std::bit_cast<u64>(values.rows.data) % chunk_bytes == 0) {
    return [data = values.rows.data](const Buffers&) { return data; };
  }
  const i64 elements = rows * taps * padded;
  const std::size_t copy = call.reserve(elements, element);
  const i64 blocks = std::min<i64>(ceil_div<i64>(elements, element_threads), 1 << 16);
  call.launch({instantiate("sparse/pad_rows.cuh", element, "PadRowsParams",
                           {{"pad_rows", element_threads}})},
              {static_cast<int>(blocks), element_threads}, [=](const Buffers& buffers) {
                return PadRowsParams{.from = operand.values,
                                     .rows = operand.rows,
                                     .taps = operand.taps,
                                     .columns = operand.columns,
                                     .padded = padded,
                                     .to = buffers.scratch(copy)};
              });
  return [=](const Buffers& buffers) { return buffers.scratch(copy); };
}

Tile tile_for(Type type, const Limits& limits, int rows, int columns, int row_bytes) {
  return {.type = type,
          .multiplier = limits.has_mma(type) ? Multiplier::mma : Multiplier::fma,
          .m = rows,
          .n = columns,
          .k = row_bytes / size_of(type),
          .stages = limits.has_async_copies() ? 3 : 2,
          .threads = 128};
}

}  // namespace

std::vector<Tile> ops::sparse_tiles(const SparseLayer& layer, const Limits& limits) {
  const int widest = limits.has_mma(layer.type) ? 128 : 64;
  const int columns = clamp(static_cast<int>(std::bit_ceil<u32>(layer.filters)), 32, widest);
  return {tile_for(layer.type, limits, 64, columns, 128),
          tile_for(layer.type, limits, 128, columns, 64)};
}

Prepared ops::SparseConv::plan(const Limits& limits) const {
  return plan_as(sparse_tiles(layer, limits).front());
}

std::vector<Prepared> ops::SparseConv::every_plan(const Limits& limits) const {
  return {plan_as(sparse_tiles(layer, limits).front(), true)};
}

Prepared ops::SparseConv::plan_as(const Tile& tile, bool pad_all) const {
  Prepared call = blank();
  const auto features = in_chunks(
      call, layer, {{params.features, 0}, params.pairs.inputs, 1, layer.channels}, pad_all);
  const auto weight =
      in_chunks(call, layer, {params.weight, layer.filters, layer.taps, layer.channels}, pad_all);
  call.launch({instantiate("sparse/conv.cuh", SparseTiles{layer, tile}, "SparseConvParams",
                           {{"sparse_conv", tile.threads}}, tile.shared_bytes())},
              {ceil_div(params.pairs.rows, tile.m), tile.threads, ceil_div(layer.filters, tile.n)},
              [=, given = params](const Buffers& buffers) {
                SparseConvParams own = given;
                own.features.data = features(buffers);
                own.weight.rows.data = weight(buffers);
                own.out = buffers.output(0);
                return own;
              });
  return call;
}

Prepared ops::SparseWeightGradient::plan(const Limits& limits) const {
  Prepared call = blank();
  const Pairs& pairs = params.pairs;
  const Tile tile = tile_for(layer.type, limits, 64, 64, 64);
  const int tiles = ceil_div(layer.filters, tile.m) * ceil_div(layer.channels, tile.n);
  const i64 wanted = ceil_div<i64>(8 * limits.multiprocessors, i64{tiles} * layer.taps);
  const auto splits = static_cast<int>(clamp<i64>(pairs.rows / (8 * tile.k), 1, wanted));
  const auto features =
      in_chunks(call, layer, {{params.features, 0}, pairs.inputs, 1, layer.channels}, false);
  const auto of_output =
      in_chunks(call, layer, {{params.of_output, 0}, pairs.rows, 1, layer.filters}, false);
  const std::size_t parts = call.reserve(splits * layer.weights(), sizeof(float));
  const auto params_for = [=, given = params](const Buffers& buffers) {
    WeightGradientParams own = given;
    own.features.data = features(buffers);
    own.of_output.data = of_output(buffers);
    own.splits = splits;
    own.parts = buffers.scratch<float>(parts);
    own.out = buffers.output(0);
    return own;
  };
  const cuda::Module& module =
      instantiate("sparse/weight_gradient.cuh", SparseTiles{layer, tile}, "WeightGradientParams",
                  {{"sum_weight_parts", tile.threads}, {"add_weight_parts", element_threads}},
                  tile.shared_bytes());
  call.launch({module, 0}, {tiles, tile.threads, layer.taps, splits}, params_for);
  call.launch({module, 1},
              {static_cast<int>(ceil_div<i64>(layer.weights(), element_threads)), element_threads},
              params_for);
  return call;
}

}  // namespace vicino
