// Loaders whose chunks the block's threads copy: by cp.async, or on Turing by plain loads. Each has
// a method `chunks(step)`, which returns a function from a pass of its `Share` to a `Source`.
#pragma once

#include "ptx/address.cuh"
#include "tile/operand.cuh"
#include "tile/window.hpp"

namespace vicino::kernels {

// What `tile_product` asks of every loader.
template <Tile tile, Operand operand, Order order>
struct Loads {
  static constexpr int bytes = tile.rows(operand) * tile.row_bytes();
  static constexpr bool by_threads = false;
  static constexpr bool by_tma = false;
  static constexpr bool interleaved = false;
  static_assert(order == Order::along_k || bytes % (tile.k * panel_bytes) == 0,
                "a transposed operand's side of the tile must be a multiple of 128 bytes");

  VICINO_DEVICE static InShared<tile, order> operand_at(u32 address, int /*step*/) {
    return {address};
  }
};

struct Source {
  const void* address;
  bool exists;  // otherwise the chunk is zeros, and the address is not read
};

// A thread's share of `rows` rows of `chunks` chunks: one column, and one row in each pass.
template <int threads, int rows, int chunks>
struct TileShare {
  // A power of two that divides the rows.
  static constexpr int rows_per_pass = [] {
    int count = rows & -rows;
    while (count * chunks > threads) count /= 2;
    return count;
  }();
  static constexpr int passes = rows / rows_per_pass;

  VICINO_DEVICE static u32 chunk() { return threadIdx.x % chunks; }
  VICINO_DEVICE static int row(int pass) {
    return static_cast<int>(threadIdx.x / chunks) + pass * rows_per_pass;
  }
  VICINO_DEVICE static bool is_active() {
    return rows_per_pass * chunks == threads || row(0) < rows_per_pass;
  }
  VICINO_DEVICE static u32 offset(int pass) {
    if constexpr (rows_per_pass % 8 != 0) return swizzled(row(pass), chunk(), chunks);
    return swizzled(row(0), chunk(), chunks) + pass * rows_per_pass * chunks * chunk_bytes;
  }
};

template <Tile tile, Operand operand, Order order = Order::along_k>
struct ThreadLoads : Loads<tile, operand, order> {
  static constexpr bool by_threads = true;
  static constexpr int width = order == Order::along_k ? tile.row_bytes() : panel_bytes;
  using Share = TileShare<tile.threads, ThreadLoads::bytes / width, width / chunk_bytes>;
};

// Loads a row-major matrix whose rows are `row_chunks` chunks long.
template <Tile tile, Operand operand>
class MatrixLoader : public ThreadLoads<tile, operand> {
 public:
  using typename ThreadLoads<tile, operand>::Share;
  static constexpr bool interleaved = operand == Operand::b;

  // The tile starts at `first_row`, of `rows`.
  VICINO_DEVICE MatrixLoader(const void* matrix, i64 first_row, i64 rows, int row_chunks)
      : start_(static_cast<const uint4*>(matrix) +
               (first_row + in_matrix(Share::row(0))) * row_chunks),
        rows_left_(static_cast<int>(rows - first_row) - in_matrix(Share::row(0))),
        row_chunks_(row_chunks) {}

  VICINO_DEVICE auto chunks(int step) const {
    const int chunk = step * tile.row_chunks() + Share::chunk();
    const int rows_left = chunk < row_chunks_ ? rows_left_ : 0;
    return [this, chunk, rows_left](int pass) {
      const int rows_on = in_matrix(pass * Share::rows_per_pass);
      return Source{start_ + chunk + i64{rows_on} * row_chunks_, rows_on < rows_left};
    };
  }

 private:
  // This only permutes bits, so a thread's first row and a pass's offset can be mapped separately.
  VICINO_DEVICE static constexpr int in_matrix(int row) {
    return interleaved ? Tile::column_of(row) : row;
  }

  const uint4* start_;
  int rows_left_;
  int row_chunks_;
};

// Loads the matrix whose row i is row `row_of(i)` of another, or zeros if there is no such row. The
// tile starts at row `first`, or if the matrix is transposed, at that column.
template <Tile tile, Operand operand, Order order, class RowOf>
class GatherLoader : public ThreadLoads<tile, operand, order> {
 public:
  using typename ThreadLoads<tile, operand, order>::Share;

  VICINO_DEVICE GatherLoader(const void* matrix, int first, int rows, int row_chunks, RowOf row_of)
      : matrix_(matrix), first_(first), rows_(rows), row_chunks_(row_chunks), row_of_(row_of) {
    VICINO_UNROLL
    for (int pass = 0; pass < Share::passes; ++pass) {
      if (order == Order::along_k) source_rows_[pass] = row_of(first + Share::row(pass));
    }
  }

  VICINO_DEVICE auto chunks(int step) const {
    return [this, step](int pass) {
      u32 row = source_rows_[pass];
      u32 chunk = step * tile.row_chunks() + Share::chunk();
      if constexpr (order == Order::transposed) {
        row = row_of_(step * tile.k + Share::row(pass) % tile.k);
        chunk = first_ / (chunk_bytes / size_of(tile.type)) + Share::row(pass) / tile.k * 8 +
                Share::chunk();
      }
      const bool exists = row < rows_ && chunk < row_chunks_;
      const void* start = static_cast<const uint4*>(matrix_) + chunk;
      return Source{global_row(start, exists ? row : 0, row_chunks_ * chunk_bytes), exists};
    };
  }

 private:
  const void* matrix_;
  u32 first_, rows_, row_chunks_;
  RowOf row_of_;
  int source_rows_[Share::passes] = {};
};

// Loads the im2col matrix of channels-last images as A: a row for each window, with k running over
// its taps and, within a tap, over `tap_chunks` chunks. Padding reads as zeros.
template <Tile tile, Axis y, Axis x>
class WindowLoader : public ThreadLoads<tile, Operand::a> {
 public:
  using typename ThreadLoads<tile, Operand::a>::Share;

  VICINO_DEVICE WindowLoader(const uint4* images, const Extent& extent, u32 pixel_bytes,
                             u32 tap_chunks, int first_window)
      : extent_(extent), start_(images), pixel_bytes_(pixel_bytes), tap_chunks_(tap_chunks) {
    VICINO_UNROLL
    for (int pass = 0; pass < Share::passes; ++pass) {
      // Rows past the last window repeat it. Their results are never stored.
      const int number = min(first_window + Share::row(pass), extent_.out_pixels() - 1);
      const Pixel out = Pixel::numbered(number, extent_.out_height, extent_.out_width);
      Corner& corner = corners_[pass];
      corner.top = out.y * y.stride - extent_.pad_top;
      corner.left = out.x * x.stride - extent_.pad_left;
      corner.pixel = (out.image * extent_.height + corner.top) * extent_.width + corner.left;
    }
  }

  VICINO_DEVICE auto chunks(int step) const {
    const u32 chunk = step * tile.row_chunks() + Share::chunk();
    const u32 tap = chunk / tap_chunks_;
    const u32 dy = tap / x.taps * y.dilation;
    const u32 dx = tap % x.taps * x.dilation;
    const u32 pixels_on = dy * extent_.width + dx;
    const uint4* start = start_ + chunk % tap_chunks_;
    const u32 k_chunks = y.taps * x.taps * tap_chunks_;
    const bool in_k = k_chunks % tile.row_chunks() == 0 || chunk < k_chunks;
    return [=, this](int pass) {
      const Corner& corner = corners_[pass];
      const bool inside = (corner.top + dy < extent_.height) & (corner.left + dx < extent_.width);
      return Source{global_row(start, corner.pixel + pixels_on, pixel_bytes_), in_k && inside};
    };
  }

 private:
  // The input under a window's first tap. Unsigned, so that the padding before an edge is past it.
  struct Corner {
    u32 top, left;
    u32 pixel;
  };

  const Extent& extent_;
  const uint4* start_;
  u32 pixel_bytes_;
  u32 tap_chunks_;
  Corner corners_[Share::passes];
};

// One K step in flight to shared memory. For loaders that threads do not copy, it does nothing.
template <class Loader, bool = Loader::by_threads>
struct TileCopy {
  VICINO_DEVICE void start(const Loader&, int, u32) {}
  VICINO_DEVICE void finish(u32) const {}
};

template <class Loader>
class TileCopy<Loader, true> {
  using Share = typename Loader::Share;

 public:
  VICINO_DEVICE void start(const Loader& loader, int step, u32 to) {
    if (!Share::is_active()) return;
    const auto source_of = loader.chunks(step);
    VICINO_UNROLL
    for (int pass = 0; pass < Share::passes; ++pass) {
      const Source source = source_of(pass);
      copies_[pass].start(to + Share::offset(pass), source.address, source.exists);
    }
  }

  VICINO_DEVICE void finish(u32 to) const {
    if (!Share::is_active()) return;
    VICINO_UNROLL
    for (int pass = 0; pass < Share::passes; ++pass) copies_[pass].finish(to + Share::offset(pass));
  }

 private:
  ChunkCopy copies_[Share::passes] = {};
};

}  // namespace vicino::kernels
