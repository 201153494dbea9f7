// The linear layers of an eager transformer block, as every back end sees them. All matrices are
// contiguous, with rows of whole runs of eight elements.
#pragma once

#include "sparse/norm.hpp"
#include "tile/tile.hpp"

namespace vicino::kernels {

inline constexpr int block_linears = 5;
inline constexpr int run_length = 8;
inline constexpr int run_threads = 256;  // of the kernels that take a run a thread

struct ConversionTypes {
  Type from, to;
  VICINO_FIELDS(ConversionTypes, from, to)
};

struct Conversion {
  const void* from;  // null for zeros; it need not be aligned
  void* to;
  i64 runs;
  const float* scales = nullptr;  // one for each row, if there are any
  int row_runs = 1;

  template <class From, class To>
  VICINO_INLINE void convert(i64 run) const {
    const float scale = scales != nullptr ? scales[run / row_runs] : 1;
    Pack<To, run_length> values{};
    if (from != nullptr) {
      VICINO_UNROLL
      for (int i = 0; i < run_length; ++i)
        values.at[i] =
            narrow<To>(widen(static_cast<const From*>(from)[run * run_length + i]) * scale);
    }
    static_cast<Pack<To, run_length>*>(to)[run] = values;
  }
};

struct Conversions {
  Conversion all[2 * block_linears];
};

// What becomes of a product, once it has its bias and is rounded:
//
//   stored         out = product
//   added          out = other + product * the row's scale, in the wide type
//   activated      other = product, and out = gelu(product)
//   through_gelu   out = product * gelu'(other)
VICINO_ENUM(AfterProduct, stored, added, activated, through_gelu);

struct BlockProductConfig {
  Tile tile;
  Type wide;
  AfterProduct after;
  bool backward;  // the weight is (K, N), not (N, K)
  VICINO_FIELDS(BlockProductConfig, tile, wide, after, backward)
};

struct BlockProductParams {
  const void* x;  // (rows, K)
  const void* weight;
  const void* bias;  // only forwards
  void* other;       // (rows, N)
  const float* scales;
  void* out;
  int rows, depth, columns;

  // For one run of a row's products.
  template <AfterProduct after, class Wide, class T>
  VICINO_INLINE void finish(int row, int column, const Pack<T, run_length>& products) const {
    using Out = Choose<after == AfterProduct::added, Wide, T>;
    using Run = Pack<Out, run_length>;
    const i64 run = (i64{row} * columns + column) / run_length;
    Run others{}, results;
    if constexpr (after == AfterProduct::activated) {
      static_cast<Run*>(other)[run] = products;
    } else if constexpr (after != AfterProduct::stored) {
      others = static_cast<const Run*>(other)[run];
    }
    const float scale = after == AfterProduct::added && scales != nullptr ? scales[row] : 1;
    VICINO_UNROLL
    for (int i = 0; i < run_length; ++i) {
      float value = widen(products.at[i]);
      if constexpr (after == AfterProduct::added) {
        value = widen(others.at[i]) + value * scale;
      } else if constexpr (after == AfterProduct::activated) {
        value = activate_for<Finish{Nonlinearity::gelu, false, false}, T>(value);
      } else if constexpr (after == AfterProduct::through_gelu) {
        value = through_activation(Nonlinearity::gelu, value, widen(others.at[i]), 0);
      }
      results.at[i] = narrow<Out>(value);
    }
    static_cast<Run*>(out)[run] = results;
  }
};

// The gradients of one layer's weight (N, K), and of its bias if that is wanted. Both are float32.
struct LinearGradient {
  const void* of_result;  // (rows, N)
  const void* x;          // (rows, K)
  int filters, channels;
  float* of_weight;
  float* of_bias;
  int first_task = 0;  // a task is a tile of the weight, or as many filters of the bias
  int first_sum = 0;   // in a share's part, where the bias's sums follow the weight's

  VICINO_INLINE int tasks_across(const Tile& tile) const {
    return ceil_div(channels, tile.n) + (of_bias != nullptr ? 1 : 0);
  }
  VICINO_INLINE int sums() const { return filters * (channels + (of_bias != nullptr ? 1 : 0)); }
};

// On a GPU the rows are cut into shares, whose parts are then added in order.
struct LinearGradients {
  LinearGradient layers[block_linears];
  int rows;
  int share_rows = 0;  // whole steps
  int shares = 0;
  int part_size = 0;
  float* parts = nullptr;
};

}  // namespace vicino::kernels
