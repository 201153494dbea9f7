// Loaders say where a tile's chunks are in global memory. A loader has a `Share` and a method
// `chunks(step)`, which returns a function from a pass of the share to its `Source`.
#pragma once

#include "ptx/shared.cuh"
#include "tile/tile.hpp"

namespace vicino::kernels {

struct Source {
  const void* address;
  bool exists;  // otherwise the chunk is zeros, and the address is not read
};

// A thread's share of a tile of `rows` rows: one chunk column, and one row in each pass.
template <Tile tile, int rows>
struct TileShare {
  static constexpr int rows_per_pass = tile.threads / tile.row_chunks();
  static constexpr int passes = ceil_div(rows, rows_per_pass);

  VICINO_DEVICE static u32 chunk() { return threadIdx.x % tile.row_chunks(); }
  VICINO_DEVICE static int row(int pass) {
    return static_cast<int>(threadIdx.x / tile.row_chunks()) + pass * rows_per_pass;
  }
  VICINO_DEVICE static bool takes_part() { return rows >= rows_per_pass || row(0) < rows; }
  VICINO_DEVICE static u32 offset(int pass) {
    if constexpr (rows_per_pass % 8 != 0) return constant<tile>().offset(row(pass), chunk());
    return constant<tile>().offset(row(0), chunk()) + pass * rows_per_pass * tile.row_bytes();
  }
};

enum class Operand { a, b };

// Loads a row-major matrix whose rows are `row_chunks` chunks long.
template <Tile tile, Operand operand>
class MatrixLoader {
 public:
  using Share = TileShare<tile, operand == Operand::a ? tile.m : tile.n>;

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
  // It only moves bits about, so a thread's first row and a pass's offset can be mapped apart.
  VICINO_DEVICE static constexpr int in_matrix(int row) {
    return operand == Operand::a ? row : Tile::column_of(row);
  }

  const uint4* start_;
  int rows_left_;
  int row_chunks_;
};

// One tile on its way from a loader to shared memory.
template <class Loader>
class TileCopy {
  using Share = typename Loader::Share;

 public:
  VICINO_DEVICE void start(const Loader& loader, int step, u32 to) {
    if (!Share::takes_part()) return;
    const auto source_of = loader.chunks(step);
    VICINO_UNROLL
    for (int pass = 0; pass < Share::passes; ++pass) {
      const Source source = source_of(pass);
      copies_[pass].start(to + Share::offset(pass), source.address, source.exists);
    }
  }

  VICINO_DEVICE void finish(u32 to) const {
    if (!Share::takes_part()) return;
    VICINO_UNROLL
    for (int pass = 0; pass < Share::passes; ++pass) copies_[pass].finish(to + Share::offset(pass));
  }

 private:
  ChunkCopy copies_[Share::passes] = {};
};

}  // namespace vicino::kernels
