// Sparse convolution and its weight gradient, as every back end sees them.
#pragma once

#include "sparse/matrix.hpp"
#include "sparse/pairs.hpp"
#include "tile/epilogue.hpp"
#include "tile/tile.hpp"

namespace vicino::kernels {

inline constexpr int element_threads = 256;

struct SparseLayer {
  Type type;
  int channels;
  int filters;
  int taps;
  Finish finish;
  VICINO_FIELDS(SparseLayer, type, channels, filters, taps, finish)

  // A card reads rows of `count` elements as whole chunks.
  VICINO_INLINE constexpr int chunks_of(int count) const {
    return ceil_div(count * size_of(type), chunk_bytes);
  }
  VICINO_INLINE constexpr i64 weights() const { return i64{filters} * taps * channels; }
};

struct SparseTiles {
  SparseLayer layer;
  Tile tile;
  VICINO_FIELDS(SparseTiles, layer, tile)
};

// One side's pairs, as pairs.hpp makes them.
struct Pairs {
  Strided table;  // [tap][row]
  int rows;
  int inputs;  // rows of the other side

  VICINO_INLINE bool is_padding(int row) const { return table.at<int>(0, row) == padding_row; }

  // `no_row` if there is none, whatever the table holds.
  VICINO_INLINE int input_of(int tap, int row) const {
    const int input = row < rows ? table.at<int>(tap, row) : no_row;
    return static_cast<u32>(input) < static_cast<u32>(inputs) ? input : no_row;
  }
};

// (F, taps, C).
struct TapRows {
  Strided rows;  // of the first tap
  i64 tap_stride;

  template <class T>
  VICINO_INLINE const T& at(i64 row, i64 tap, i64 column) const {
    return (&rows.at<T>(row, column))[tap * tap_stride];
  }
};

struct SparseConvParams {
  Pairs pairs;
  Strided features;
  TapRows weight;
  Strided bias;  // one row
  Strided residual;
  void* out;
};

struct WeightGradientParams {
  Pairs pairs;
  Strided features;
  Strided of_output;
  int splits;    // of the rows, whose sums are added in order
  float* parts;  // [split][filter][tap][channel]
  void* out;
};

// Copies rows into whole, aligned chunks, padded with zeros.
struct PadRowsParams {
  TapRows from;
  i64 rows;
  int taps;
  int columns;
  int padded;
  void* to;
};

}  // namespace vicino::kernels
