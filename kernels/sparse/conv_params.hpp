// Sparse convolution and its weight gradient, as every back end sees them.
#pragma once

#include "ptx/tensor_map.hpp"
#include "sparse/matrix.hpp"
#include "sparse/pairs.hpp"
#include "sparse/schedule.hpp"
#include "tile/epilogue.hpp"
#include "tile/tile.hpp"

namespace vicino::kernels {

inline constexpr int element_threads = 256;
inline constexpr int gathering_threads = 128;  // on Hopper, beside a tile's own

struct SparseLayer {
  Type type;
  int channels;
  int filters;
  int taps;
  Finish finish;
  VICINO_FIELDS(SparseLayer, type, channels, filters, taps, finish)

  // A GPU reads rows of `count` elements as whole chunks.
  VICINO_INLINE constexpr int chunks_of(int count) const {
    return ceil_div(count * size_of(type), chunk_bytes);
  }
  // The pairs that share one row of the weight gradient's tile: see weight_gradient.cuh.
  VICINO_INLINE constexpr int fold() const {
    const int widest = channels > filters ? channels : filters;
    return widest <= 16 ? 4 : (widest <= 32 ? 2 : 1);
  }
  // Of one tap's weights, in fragments of 16 filters and 8 channels.
  VICINO_INLINE constexpr int fragments_across() const { return ceil_div(channels, 8); }
  VICINO_INLINE constexpr int fragments() const {
    return ceil_div(filters, 16) * fragments_across();
  }
  VICINO_INLINE constexpr i64 weights() const { return i64{filters} * taps * channels; }
};

struct SparseTiles {
  SparseLayer layer;
  Tile tile;
  VICINO_FIELDS(SparseTiles, layer, tile)

  // Then the tile is one warp's: see narrow.cuh.
  VICINO_INLINE constexpr bool is_narrow() const { return tile.m == group_rows; }

  // Hopper's smallest tiles are for few rows, so a cluster shares a long product's taps (split-K).
  VICINO_INLINE constexpr int splits() const {
    const bool is_long = layer.taps >= 3 && layer.taps * ceil_div(layer.channels, tile.k) >= 54;
    return tile.by_groups() && tile.m == 64 && tile.n <= 64 && is_long ? 3 : 1;
  }
  // For the sums that the cluster's first block gets from the others.
  VICINO_INLINE constexpr int inbox_bytes() const { return (splits() - 1) * tile.m * tile.n * 4; }

  VICINO_INLINE constexpr int shared_bytes() const {
    return is_narrow() ? layer.taps * tile.n * tile.row_bytes()
                       : tile.shared_bytes() + inbox_bytes();
  }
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
  Strided bias;  // one row, or an affine's two
  Strided residual;
  void* out;
  bool float_weights = false;  // the weight and the bias are float32, and are rounded when read
};

// A GPU's operands are contiguous, with rows of whole chunks.
struct ScheduledConvParams {
  TensorMap weight_map;  // for wgmma
  Schedule schedule;
  u32 inputs;
  bool mirrored;  // the schedule's taps are the weight's in the opposite order
  const void* features;
  const void* weight;
  const void* residual;
  Strided bias;
  void* out;

  VICINO_INLINE int weight_tap(int tap) const { return mirrored ? schedule.taps - 1 - tap : tap; }
};

// For each tap, the rows that it joins.
struct PairLists {
  int* counts;  // of each warp that makes them
  int* sizes;
  int* outputs;  // [tap][pair], with room for a pair in each row
  int* inputs;
};

struct alignas(8) PartSpan {
  int first;
  int end;
};

struct WeightGradientParams {
  Pairs pairs;
  Strided features;
  Strided of_output;
  void* out;
  bool float_out = false;  // whatever the layer's type
  PairLists lists{};
  PartSpan* spans = nullptr;        // of each tap
  Pack<float, 4>* parts = nullptr;  // [part][fragment][lane], as tile/sums.cuh holds them
  bool beside = false;              // see BesidePreviousKernel

  template <class T>
  VICINO_INLINE void store(i64 place, float sum) const {
    if (float_out) {
      static_cast<float*>(out)[place] = sum;
    } else {
      static_cast<T*>(out)[place] = narrow<T>(sum);
    }
  }
};

struct PadRows {
  Type type;
  bool from_float;  // the source is float32
  bool in_parts;    // the copy is the high parts of tf32x3, and then the low parts
  VICINO_FIELDS(PadRows, type, from_float, in_parts)
};

// Copies rows into whole, aligned chunks, padded with zeros.
struct PadRowsParams {
  TapRows from;
  int rows;
  int columns;
  int chunks;
  void* to;
  bool beside;  // see BesidePreviousKernel
};

}  // namespace vicino::kernels
