#include "ops/batched_product/batched_product.hpp"

#include <climits>

#include "cpu/packed_matrix.hpp"
#include "cpu/parallel.hpp"
#include "ops/matrices.hpp"
#include "ops/product_type.hpp"

namespace vicino::ops {
namespace {

using namespace kernels;

constexpr int max_side = 1 << 30;
constexpr int cpu_rows = 240;     // of a task
constexpr int cpu_columns = 256;  // likewise

Matrices transposed(Matrices all) {
  std::swap(all.first.row_stride, all.first.column_stride);
  return all;
}

// `run` is the number of elements that a chunked access takes at once.
Access access_for(const Matrices& all, int rows, int columns, Type type, int run,
                  bool may_transpose) {
  if (columns % run == 0 && has_aligned_rows(all, type, chunk_bytes)) return Access::row_chunks;
  if (may_transpose && rows % run == 0 && has_aligned_rows(transposed(all), type, chunk_bytes))
    return Access::column_chunks;
  const auto [data, row_stride, column_stride] = all.first;
  return std::abs(row_stride) == 1 && std::abs(column_stride) != 1 ? Access::down_columns
                                                                   : Access::along_rows;
}

i64 batch_count(const BatchedParams& params) {
  return i64{params.batches[0]} * params.batches[1] * params.batches[2];
}

i64 tile_count(const BatchedParams& params, int m, int n) {
  return batch_count(params) * ceil_div(params.m, m) * ceil_div(params.n, n);
}

template <class T>
void multiply_on_cpu(const BatchedParams& params) {
  const int across = ceil_div(params.n, cpu_columns);
  const int down = ceil_div(params.m, cpu_rows);
  const auto tasks = static_cast<int>(tile_count(params, cpu_rows, cpu_columns));
  const int threads =
      cpu::threads_for(batch_count(params) * params.m * params.n * (params.k / 64 + 1), 1 << 12);
  struct Scratch {
    cpu::PackedMatrix b{*cpu::supported_loops().front()->conv};
    std::vector<float> a{}, sums{};
  };
  std::vector<Scratch> scratch(threads);
  cpu::parallel_for(tasks, threads, [&](int task, int thread) {
    const auto matrix = [&](const Matrices& all) {
      return all.of<T>(task / across / down, params.batches);
    };
    const int top = task / across % down * cpu_rows;
    const int left = task % across * cpu_columns;
    const int rows = std::min(cpu_rows, params.m - top);
    const int columns = std::min(cpu_columns, params.n - left);
    auto& [b, a, sums] = scratch[thread];
    b.pack(params.k, columns, [from = matrix(params.b), left](int k, int column) {
      return widen(from.template at<T>(left + column, k));
    });
    a.resize(i64{rows} * params.k);
    for (int row = 0; row < rows && params.k > 0; ++row)
      cpu::widen_row<T>(&a[i64{row} * params.k], matrix(params.a), top + row, 0, params.k);
    sums.assign(i64{rows} * b.width(), 0);
    b.add_product({a.data(), params.k, 1}, rows, sums.data(), b.width());
    Strided out = matrix(params.out);
    out.data = &out.at<T>(top, left);
    for (int row = 0; row < rows; ++row)
      cpu::narrow_row<T>(out, row, &sums[i64{row} * b.width()], columns);
  });
}

}  // namespace

BatchedProduct::BatchedProduct(const Args<TensorView>& args)
    : type(check_product_type(args.a, "a")), tf32(args.tf32) {
  const TensorView& a = args.a;
  check_tensor(a, "a", a.device, "a");
  if (a.rank < 2 || a.rank > batch_axes + 2)
    fail_value("a has shape ", shape_of(a),
               "; it must be (..., M, K), with up to three batch axes");
  check_like(args.b, "b", layout(a, a.rank - 2, {columns_of(a), columns_of(args.b)}, a.dtype), "a");
  device = a.device;
  outputs = layouts(args);
  if (args.out) {
    check_like(*args.out, "out", outputs[0], "a");
    outputs[0] = *args.out;
  }
  const auto side = [](const TensorView& of, int from_end) {
    return from_end > of.rank
               ? 1
               : check_size(size_from_end(of, from_end), "an axis of a or b", 0, max_side);
  };
  params = {.a = matrices_of(a),
            .b = transposed(matrices_of(args.b)),
            .out = matrices_of(outputs[0]),
            .batches = {},
            .m = side(a, 2),
            .n = side(args.b, 1),
            .k = side(a, 1)};
  double tiles = 1.0 * ceil_div(params.m, 32) * ceil_div(params.n, 32);
  for (int axis = 0; axis < batch_axes; ++axis) tiles *= params.batches[axis] = side(a, 5 - axis);
  if (tiles > INT_MAX)
    fail_value("the product has shape ", shape_of(outputs[0]), ", which is too large");
}

void BatchedProduct::on_cpu(Buffers& buffers) const {
  BatchedParams bound = params;
  bound.out.first.data = buffers.output(0);
  with_product_type(type, [&]<class T>(T) { multiply_on_cpu<T>(bound); });
}

Prepared BatchedProduct::plan(const Limits& limits) const {
  const bool by_mma = limits.has_mma(type) || (type == Type::float32 && tf32 && limits.has_tf32());
  const int chunk = chunk_bytes / size_of(type);
  const bool may_transpose = size_of(type) == 2 || !by_mma;  // ldmatrix transposes only 16 bits
  BatchedTiles config{.tile = {type, by_mma ? Multiplier::mma : limits.exact_multiplier(type), 64,
                               64, 4 * chunk, 2, 128},
                      .a = access_for(params.a, params.m, params.k, type, chunk, may_transpose),
                      .b = access_for(params.b, params.n, params.k, type, chunk, may_transpose),
                      .out = access_for(params.out, params.m, params.n, type, 8, false)};
  Tile& tile = config.tile;
  if (params.n <= 32 && config.b != Access::column_chunks) tile.n = 32;
  if (std::max(config.a, config.b) <= Access::column_chunks && params.k > 2 * tile.k) {
    tile.stages = 3;
    if (std::min(params.m, params.n) >= 128 &&
        tile_count(params, 128, 128) >= limits.multiprocessors) {
      tile.m = tile.n = 128;
      tile.threads = 256;
    }
  }
  Prepared call = blank();
  // Split operands need more than 128 registers.
  const int resident_threads = tile.multiplier == Multiplier::tf32x3 ? 384 : 512;
  const Entry entry{"batched_product", tile.threads, resident_threads / tile.threads};
  call.launch(
      {instantiate("product/batched.cuh", config, "BatchedParams", {entry}, config.shared_bytes())},
      {static_cast<int>(tile_count(params, tile.m, tile.n)), tile.threads},
      [unbound = params](const Buffers& buffers) {
        BatchedParams bound = unbound;
        bound.out.first.data = buffers.output(0);
        return bound;
      });
  return call;
}

}  // namespace vicino::ops
