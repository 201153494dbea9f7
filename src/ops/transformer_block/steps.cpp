#include "ops/transformer_block/steps.hpp"

#include <cstring>
#include <utility>

#include "cpu/buffer.hpp"
#include "cpu/parallel.hpp"
#include "ops/linear/linear.hpp"
#include "ops/reduce/reduce.hpp"
#include "ops/sparse_conv/sparse_conv.hpp"

namespace vicino::ops {
namespace {

using namespace kernels;

constexpr int runs_of_a_task = 1 << 11;  // on the CPU

TensorView matrix_at(const void* data, DType dtype, i64 rows, i64 columns) {
  return {data, dtype, {rows, columns}};
}

TensorView transposed(TensorView matrix) {
  std::swap(matrix.shape[0], matrix.shape[1]);
  std::swap(matrix.strides[0], matrix.strides[1]);
  return matrix;
}

template <class Visit>
void with_product_type(Type type, Visit visit) {
  if (type == Type::float32) return visit(float{});
  type == Type::float16 ? visit(Float16{}) : visit(BFloat16{});
}

int blocks_for(i64 threads, const Limits& limits) {
  return static_cast<int>(
      std::min<i64>(ceil_div<i64>(threads, run_threads), 8 * limits.multiprocessors));
}

// It follows from the widths alone, so no frame causes a compile. With three stages, a second block
// fits, and works during the first one's epilogue.
Tile tile_for(DType dtype, int m, int n, const Limits& limits) {
  Tile tile = weight_gradient_tile({kernel_type(dtype), n, m, 1, {}}, limits);
  tile.stages = std::min(tile.stages, 3);
  return tile;
}

int resident_blocks(const Tile& tile) {
  return tile.by_groups() ? (tile.n == 64 ? 768 : 512) / tile.threads : 1;
}

template <AfterProduct after>
void finish_on_cpu(const BlockProductParams& params, Type type, Type wide, const void* products) {
  with_product_type(type, [&]<class T>(T) {
    const int runs = params.columns / run_length;
    cpu::parallel_each(params.rows, ceil_div(runs_of_a_task, runs), [&](int row) {
      const auto* of_row = static_cast<const Pack<T, run_length>*>(products) + i64{row} * runs;
      for (int run = 0; run < runs; ++run) {
        wide == type ? params.finish<after, T>(row, run * run_length, of_row[run])
                     : params.finish<after, float>(row, run * run_length, of_row[run]);
      }
    });
  });
}

}  // namespace

ConvertArrays& ConvertArrays::add(const void* from, const TensorView& to, const float* scales) {
  params.all[count++] = {from, to.data, element_count(to) / run_length, scales,
                         static_cast<int>(columns_of(to) / run_length)};
  return *this;
}

void ConvertArrays::on_cpu(Buffers& /*buffers*/) const {
  with_product_type(types.from, [&]<class From>(From) {
    with_product_type(types.to, [&]<class To>(To) {
      for (const Conversion& array : std::span(params.all).first(count))
        cpu::parallel_each(array.runs, runs_of_a_task,
                           [&](i64 run) { array.convert<From, To>(run); });
    });
  });
}

Prepared ConvertArrays::plan(const Limits& limits) const {
  Prepared call = blank();
  const i64 most = std::ranges::max(params.all, {}, &Conversion::runs).runs;
  call.launch({instantiate("attention/convert.cuh", types, "Conversions",
                           {{"convert_arrays", run_threads}})},
              {blocks_for(count > 1 ? most / 4 + 1 : most, limits), run_threads, count},
              [params = params](const Buffers&) { return params; });
  return call;
}

BlockProduct::BlockProduct(const TensorView& x, const TensorView& weight, const TensorView* bias,
                           const TensorView& out, const After& after)
    : BlockStep(x.device),
      dtype(x.dtype),
      config{{}, kernel_type(out.dtype), after.kind, bias == nullptr},
      params{.x = x.data,
             .weight = weight.data,
             .bias = bias != nullptr ? bias->data : nullptr,
             .other = after.other,
             .scales = after.scales,
             .out = out.data,
             .rows = static_cast<int>(x.shape[0]),
             .depth = static_cast<int>(x.shape[1]),
             .columns = static_cast<int>(out.shape[1])} {}

void BlockProduct::on_cpu(Buffers& buffers) const {
  using enum AfterProduct;
  const auto& [x, weight, bias, other, scales, out, rows, depth, columns] = params;
  const cpu::Buffer<char> spare(config.after == added ? i64{rows} * columns * size_of(dtype) : 0);
  void* products = config.after == added ? spare.data() : out;
  LinearArgs<TensorView> args{.x = matrix_at(x, dtype, rows, depth),
                              .weight = config.backward
                                            ? transposed(matrix_at(weight, dtype, depth, columns))
                                            : matrix_at(weight, dtype, columns, depth),
                              .out = {matrix_at(products, dtype, rows, columns)}};
  if (bias != nullptr) args.bias = TensorView(bias, dtype, {columns});
  run(Linear(args), buffers.execution);
  const Type type = kernel_type(dtype);
  if (config.after == added) finish_on_cpu<added>(params, type, config.wide, products);
  if (config.after == activated) finish_on_cpu<activated>(params, type, type, products);
  if (config.after == through_gelu) finish_on_cpu<through_gelu>(params, type, type, products);
}

Prepared BlockProduct::plan(const Limits& limits) const {
  BlockProductConfig tiled = config;
  Tile& tile = tiled.tile;
  tile = tile_for(dtype, 128, params.columns >= 256 && params.depth >= 128 ? 128 : 64, limits);
  if (params.depth <= tile.k) tile.stages = 1;
  Prepared call = blank();
  call.launch(
      {instantiate("attention/block_product.cuh", tiled, "BlockProductParams",
                   {{"block_product", tile.threads, resident_blocks(tile)}}, tile.shared_bytes())},
      {ceil_div(params.rows, tile.m) * ceil_div(params.columns, tile.n), tile.threads},
      [params = params](const Buffers&) { return params; });
  return call;
}

// By stretches of rows, which keeps each sum short and its operands in the cache.
void BlockWeightGradients::on_cpu(Buffers& buffers) const {
  constexpr int stretch = 2048;
  for (const LinearGradient& layer : params.layers) {
    const TensorView sums =
        matrix_at(layer.of_weight, DType::float32, layer.filters, layer.channels);
    std::memset(sums.data, 0, element_count(sums) * sizeof(float));
    const cpu::Buffer<float> widened(i64{stretch} * (layer.filters + layer.channels));
    for (i64 first = 0; first < params.rows; first += stretch) {
      const i64 rows = std::min<i64>(stretch, params.rows - first);
      const auto columns_in = [&](const void* matrix, i64 columns, float* spare) {
        const char* start = static_cast<const char*>(matrix) + first * columns * size_of(dtype);
        if (dtype == DType::float32) return transposed(matrix_at(start, dtype, rows, columns));
        const TensorView copy = matrix_at(spare, DType::float32, rows, columns);
        ConvertArrays(device, dtype, copy.dtype).add(start, copy).on_cpu(buffers);
        return transposed(copy);
      };
      run(Linear({.x = columns_in(layer.of_result, layer.filters, widened.data()),
                  .weight = columns_in(layer.x, layer.channels, &widened[stretch * layer.filters]),
                  .residual = sums,
                  .out = {sums}}),
          buffers.execution);
    }
    if (layer.of_bias == nullptr) continue;
    run(Reduction({.x = matrix_at(layer.of_result, dtype, params.rows, layer.filters),
                   .axes = {0},
                   .dtype = DType::float32,
                   .out = {matrix_at(layer.of_bias, DType::float32, 1, layer.filters)}}),
        buffers.execution);
  }
}

Prepared BlockWeightGradients::plan(const Limits& limits) const {
  const int side = params.layers[0].channels >= 128 ? 128 : 64;
  const Tile tile = tile_for(dtype, side, side, limits);
  LinearGradients cut = params;
  int tasks = 0, most_sums = 0;
  for (LinearGradient& layer : cut.layers) {
    layer.first_task =
        std::exchange(tasks, tasks + ceil_div(layer.filters, tile.m) * layer.tasks_across(tile));
    layer.first_sum = std::exchange(cut.part_size, cut.part_size + layer.sums());
    most_sums = std::max(most_sums, layer.sums());
  }
  // One wave. A share of only a few steps would cost more in parts than it saves.
  const int shares = std::max(2 * 256 / tile.threads * limits.multiprocessors / tasks, 1);
  cut.share_rows = round_up(std::max(ceil_div(cut.rows, shares), 4 * tile.k), tile.k);
  cut.shares = ceil_div(cut.rows, cut.share_rows);

  Prepared call = blank();
  const std::size_t parts = call.reserve(i64{cut.shares} * cut.part_size, sizeof(float));
  const auto params_for = [=](const Buffers& buffers) {
    LinearGradients bound = cut;
    bound.parts = buffers.scratch<float>(parts);
    return bound;
  };
  const cuda::Module& module =
      instantiate("attention/block_gradients.cuh", tile, "LinearGradients",
                  {{"sum_linear_parts", tile.threads, tile.by_groups() ? 512 / tile.threads : 1},
                   {"add_linear_parts", run_threads}},
                  tile.shared_bytes());
  call.launch({module, 0}, {cut.shares > 0 ? tasks : 0, tile.threads, cut.shares}, params_for);
  call.launch({module, 1}, {blocks_for(most_sums / 4, limits), run_threads, block_linears},
              params_for);
  return call;
}

}  // namespace vicino::ops
