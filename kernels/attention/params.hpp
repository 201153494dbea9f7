// Attention and its gradients, as every back end sees them. docs/internals/attention.md explains
// the kernels.
#pragma once

#include "checks/reporter.hpp"
#include "product/matrices.hpp"
#include "sparse/integers.hpp"
#include "tile/tile.hpp"

namespace vicino::kernels {

inline constexpr int place_threads = 256;  // of the kernels that take a place or a chunk a thread
inline constexpr float lowest_float = -3.40282347e38F;

// A *place* is a position in `order`, or without one, a row. Offsets are clamped as they are read,
// so no value in them can lead outside the places.
struct Runs {
  Integers offsets;
  Integers order;  // its data may be null
  int count;
  int places;

  VICINO_INLINE int start(int run) const {
    return static_cast<int>(clamp<i64>(offsets[run], 0, places));
  }
  VICINO_INLINE bool covers(int place) const { return place >= start(0) && place < start(count); }
  VICINO_INLINE bool has_right_offset(int i) const {
    return offsets[i] >= (i == 0 ? 0 : offsets[i - 1]) && offsets[i] <= places;
  }
};

// What the gradients of keys and values need to know of a query, in a chunk.
struct alignas(16) QueryTerms {
  float log_sum;     // to base 2; infinite for a query whose result is dropped
  float mean_slope;  // of its weights: the dot product of its result and that one's gradient
};

// In runs, the batch is the heads, and `queries` and `keys` both count all rows.
struct AttentionParams {
  Matrices q, k, v, out;
  u32 batches[batch_axes];
  int queries, keys;
  int width;
  float scale;
  Matrices mask{};

  Runs runs{};
  float* log_sums = nullptr;  // [head][place], if they are wanted
  Matrices of_out{}, of_q{}, of_k{}, of_v{};

  // Only a GPU has the rest.
  int tile_blocks = 0;          // any further blocks tidy up
  int heads_per_thread = 1;     // in tidying up: 1, or all
  int* rows = nullptr;          // of each place; a bad one is no row's number
  int* first_places = nullptr;  // of each row that has any; the others' are rubbish
  QueryTerms* terms = nullptr;  // [head][place]
  void* repeats = nullptr;      // [place][key or value][head][width]: the gradients at later places
  Reporter reporter{};
  bool rows_are_given = false;  // `rows` is the caller's order, which no kernel need convert

  VICINO_INLINE u32 batch_count() const { return batches[0] * batches[1] * batches[2]; }
  VICINO_INLINE bool is_row(int row) const { return u32(row) < u32(queries); }
};

// Copies up to five batches of matrices into rows of whole chunks.
struct PadHeadsParams {
  struct Copy {
    Matrices from;
    void* to;
    int rows;
  };

  Copy copies[5];
  u32 batches[batch_axes];
  int width;
};

// Which rows attend to each other: all of a matrix, runs of rows, or runs of an order.
VICINO_ENUM(Attending, dense, runs, ordered);

// A block *holds* a tile of rows, and *streams* all the rows of their run past them. The forward
// pass and the queries' gradient hold queries; the gradient of keys and values holds those.
struct AttentionTiles {
  Type type;
  Multiplier multiplier;
  int width;
  Attending grouping;
  bool gradient = false;
  bool masked = false;
  Type mask_type = Type::float32;
  bool stores_pairs = false;
  int warps = 4;
  int warp_rows = 16;
  int step = 32;  // streamed rows in one product
  int stage_rows = 64;
  int stages = 2;
  int polynomials = 0;  // of each eight exponentials of the forward pass
  int resident_blocks = 1;
  VICINO_FIELDS(AttentionTiles, type, multiplier, width, grouping, gradient, masked, mask_type,
                stores_pairs, warps, warp_rows, step, stage_rows, stages, polynomials,
                resident_blocks)

  VICINO_INLINE constexpr bool by_groups() const { return multiplier == Multiplier::wgmma; }
  VICINO_INLINE constexpr int threads() const { return 32 * warps; }
  VICINO_INLINE constexpr int held_rows() const { return warps * warp_rows; }
  VICINO_INLINE constexpr int padded_width() const { return round_up(width, 16); }
  VICINO_INLINE constexpr int row_bytes() const { return padded_width() * size_of(type); }

  // Held rows by streamed rows, and held rows by channels.
  VICINO_INLINE constexpr Tile score_tile() const {
    return {type, multiplier, held_rows(), step, padded_width(), 1, threads(), true};
  }
  VICINO_INLINE constexpr Tile result_tile() const {
    return {type, multiplier, held_rows(), padded_width(), step, 1, threads(), true};
  }

  // Shared memory has the stages, and then the held rows. A line has a row of each of up to two
  // tensors, and one more chunk, which spreads the lines over the banks. wgmma reads swizzled lines
  // of 128 bytes instead, and wider heads then take a panel of them for each tensor.
  VICINO_INLINE constexpr int held_pitch() const {
    return (gradient ? 2 : 1) * row_bytes() + chunk_bytes;
  }
  VICINO_INLINE constexpr int stage_pitch() const {
    return by_groups() ? panel_bytes : 2 * row_bytes() + chunk_bytes;
  }
  VICINO_INLINE constexpr int panels() const {
    return by_groups() && 2 * row_bytes() > panel_bytes ? 2 : 1;
  }

  // These count from a stage's start. In the backward pass, a stage ends with its QueryTerms.
  VICINO_INLINE constexpr int tensor_at(int tensor) const {
    return (1 - tensor) * (panels() == 2 ? stage_rows * panel_bytes : row_bytes());
  }
  VICINO_INLINE constexpr u32 chunk_at(int tensor, u32 line, u32 chunk) const {
    if (!by_groups()) return tensor_at(tensor) + line * stage_pitch() + chunk * chunk_bytes;
    const u32 start = tensor_at(tensor);
    return start - start % panel_bytes +
           swizzled(line, start % panel_bytes / chunk_bytes + chunk, 8);
  }
  VICINO_INLINE constexpr int terms_at() const { return panels() * stage_rows * stage_pitch(); }
  VICINO_INLINE constexpr int stage_bytes() const {
    return terms_at() + (gradient ? stage_rows * chunk_bytes : 0);
  }

  VICINO_INLINE constexpr int held_at() const { return stages * stage_bytes(); }
  VICINO_INLINE constexpr int shared_bytes() const {
    return held_at() + held_rows() * held_pitch();
  }
};

// Runs have only one batch axis, which saves the divisions.
template <AttentionTiles config, class T = Stored<config.type>>
VICINO_INLINE Strided matrix_of(const AttentionParams& params, const Matrices& tensor, u32 batch) {
  if constexpr (config.grouping == Attending::dense) return tensor.of<T>(batch, params.batches);
  const auto [data, row_stride, column_stride] = tensor.first;
  return {static_cast<const T*>(data) + batch * tensor.batch_strides[2], row_stride, column_stride};
}

// A finite mask stays finite when it is turned into powers of two.
VICINO_INLINE float tame_mask(float mask) {
  return mask < -2e38F && mask >= lowest_float ? -2e38F : mask;
}

}  // namespace vicino::kernels
