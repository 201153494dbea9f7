// Matrix products on any strides. Each block computes one tile of one product.
#pragma once

#include "product/batched_params.hpp"
#include "ptx/launch.cuh"
#include "tile/pipeline.cuh"

namespace vicino::kernels {

// Calls `visit(pass, row, column)` for this thread's elements of a tile.
template <int threads, int rows, int columns, Access access, class Visit>
VICINO_DEVICE void for_each_element(Visit visit) {
  constexpr int run = access == Access::along_rows ? columns : rows;
  static_assert(threads % run == 0 && rows * columns % threads == 0);
  VICINO_UNROLL
  for (int pass = 0; pass < rows * columns / threads; ++pass) {
    const int along = threadIdx.x % run, across = threadIdx.x / run + pass * (threads / run);
    access == Access::along_rows ? visit(pass, across, along) : visit(pass, along, across);
  }
}

VICINO_INLINE constexpr Order order_of(Access access) {
  return access == Access::column_chunks ? Order::transposed : Order::along_k;
}

// Loads `rows` rows of `depth` elements.
template <Tile tile, Operand operand, Access access>
struct StridedLoader : ThreadLoads<tile, operand, order_of(access)> {
  using T = Stored<tile.type>;
  using Share = typename ThreadLoads<tile, operand, order_of(access)>::Share;

  Strided matrix;
  int rows, depth;

  VICINO_DEVICE auto chunks(int step) const {
    return [this, step](int pass) {
      constexpr int each = chunk_bytes / sizeof(T);
      int row = Share::row(pass), k = step * tile.k + Share::chunk() * each;
      if constexpr (access == Access::column_chunks) {
        row = (Share::row(pass) / tile.k * 8 + Share::chunk()) * each;
        k = step * tile.k + Share::row(pass) % tile.k;
      }
      return Source{&matrix.at<T>(row, k), row < rows && k < depth};
    };
  }
};

// Elements wait in registers between `start` and `finish`.
template <Tile tile, Operand operand, Access access>
  requires(access >= Access::along_rows)
class TileCopy<StridedLoader<tile, operand, access>, true> {
  using T = Stored<tile.type>;
  static constexpr int rows = tile.rows(operand);

 public:
  VICINO_DEVICE void start(const StridedLoader<tile, operand, access>& loader, int step, u32) {
    for_each_element<tile.threads, rows, tile.k, access>([&](int pass, int row, int column) {
      const int k = step * tile.k + column;
      held_[pass] =
          row < loader.rows && k < loader.depth ? loader.matrix.template at<T>(row, k) : T{};
    });
  }

  VICINO_DEVICE void finish(u32 to) const {
    for_each_element<tile.threads, rows, tile.k, access>([&](int pass, int row, u32 column) {
      const u32 byte = column * sizeof(T);
      shared_at<T>(to + constant<tile>().offset(row, byte / chunk_bytes) + byte % chunk_bytes) =
          held_[pass];
    });
  }

 private:
  T held_[rows * tile.k / tile.threads] = {};
};

template <BatchedTiles config>
VICINO_DEVICE void batched_product(const BatchedParams& params) {
  constexpr Tile tile = config.tile;
  using T = Stored<tile.type>;
  const u32 across = ceil_div(params.n, tile.n), down = ceil_div(params.m, tile.m);
  const int left = blockIdx.x % across * tile.n, top = blockIdx.x / across % down * tile.m;
  const auto corner = [&](const Matrices& all, int row, int column) {
    Strided matrix = all.of<T>(blockIdx.x / across / down, params.batches);
    matrix.data = &matrix.at<T>(row, column);
    return matrix;
  };
  const int rows = params.m - top, columns = params.n - left;
  const StridedLoader<tile, Operand::a, config.a> a{{}, corner(params.a, top, 0), rows, params.k};
  const StridedLoader<tile, Operand::b, config.b> b{
      {}, corner(params.b, left, 0), columns, params.k};
  const Strided out = corner(params.out, top, left);
  const auto result = [&](int row, int column) { return const_cast<T*>(&out.at<T>(row, column)); };

  follow_previous_kernel();
  using Run = Pack<T, 8>;
  const auto staged = [](int row, int column) {
    return dynamic_shared() + (row * config.staged_pitch() + column) * static_cast<u32>(sizeof(T));
  };
  tile_product<tile>(a, b, ceil_div(params.k, tile.k)).template for_each_run<T>([&](int column) {
    return [&, column](int row, const Run& run) {
      if constexpr (config.out != Access::row_chunks) {
        shared_at<Run>(staged(row, column)) = run;
      } else if (row < rows && column < columns) {
        *reinterpret_cast<Run*>(result(row, column)) = run;
      }
    };
  });
  if constexpr (config.out != Access::row_chunks) {
    __syncthreads();
    for_each_element<tile.threads, tile.m, tile.n, config.out>([&](int, int row, int column) {
      if (row < rows && column < columns) *result(row, column) = shared_at<T>(staged(row, column));
    });
  }
}

}  // namespace vicino::kernels
