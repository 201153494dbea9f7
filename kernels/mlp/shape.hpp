// An MLP's sizes, and where its parameters lie. Every back end reads this.
#pragma once

#include "tile/tile.hpp"

namespace vicino::kernels {

inline constexpr int max_layers = 32;

// A GPU's products take this many filters, channels and rows at a time.
inline constexpr int unit_size = 64;
inline constexpr int unit_slice_bytes = unit_size * slice_bytes;

VICINO_INLINE constexpr int units_for(int count) { return ceil_div(count, unit_size); }

// A layer's parameters are its weight (F,C), and then these, of F values each.
enum class LayerVector { gain, bias, mean, variance, end };

// The rows of the statistics, whose columns are the filters of all layers. The first two are what
// the norms used. A running statistic moves towards the next two.
enum class Statistic { mean, variance, next_mean, next_variance, count, end };

// On a GPU, the first layer's inputs have *places*, in parts that are padded to whole chunks:
//
//   weight's columns   step, features, query features
//   places             features | query features | step
struct MlpShape {
  Type type;
  bool positions;
  int features;
  int query_features;
  int depth;
  int filters[max_layers];
  u32 leaky;  // a bit for each layer whose slope is not 0
  // A row has its neighbour's features less its query's. They are subtracted before they are
  // rounded or multiplied, so the row is as exact far from the origin as at it.
  bool relative;
  VICINO_FIELDS(MlpShape, type, positions, features, query_features, depth, filters, leaky,
                relative)

  VICINO_INLINE constexpr int step_columns() const { return positions ? 3 : 0; }
  VICINO_INLINE constexpr int channels(int layer) const {
    return layer > 0 ? filters[layer - 1] : step_columns() + features + query_features;
  }

  // Some kernels read these at run time, so nothing here divides.
  VICINO_INLINE constexpr int chunk_bits() const { return type == Type::float32 ? 2 : 3; }
  VICINO_INLINE constexpr int chunk() const { return 1 << chunk_bits(); }
  VICINO_INLINE constexpr int padded(int count) const { return (count + chunk() - 1) & -chunk(); }
  VICINO_INLINE constexpr int query_place() const { return padded(features); }
  VICINO_INLINE constexpr int step_place() const { return query_place() + padded(query_features); }
  VICINO_INLINE constexpr int places(int layer) const {
    return layer > 0 ? filters[layer - 1] : step_place() + (positions ? chunk() : 0);
  }

  // -1 for padding.
  VICINO_INLINE constexpr int column_of(int layer, int place) const {
    const auto within = [](int i, int count, int first) { return i < count ? first + i : -1; };
    if (layer > 0) return within(place, channels(layer), 0);
    if (place < query_place()) return within(place, features, step_columns());
    if (place < step_place())
      return within(place - query_place(), query_features, step_columns() + features);
    return within(place - step_place(), step_columns(), 0);
  }

  VICINO_INLINE constexpr int slices_for(int count) const {
    return (count + 2 * chunk() - 1) >> (chunk_bits() + 1);
  }

  // Of a weight, packed for the tensor cores.
  VICINO_INLINE constexpr i64 packed_bytes(int layer, bool transposed = false) const {
    const int rows = transposed ? places(layer) : filters[layer];
    const int depth = transposed ? filters[layer] : places(layer);
    return i64{units_for(rows)} * slices_for(depth) * unit_slice_bytes;
  }

  // Each of these is where a layer starts in an array of all layers.
  VICINO_INLINE constexpr i64 first_parameter(int layer) const {
    return before(layer, [&](int l) { return filters[l] * (channels(l) + i64{4}); });
  }
  VICINO_INLINE constexpr i64 first_filter(int layer) const {
    return before(layer, [&](int l) { return filters[l]; });
  }
  VICINO_INLINE constexpr i64 first_norm(int layer) const {
    return before(layer, [&](int l) { return units_for(filters[l]) * unit_size; });
  }
  VICINO_INLINE constexpr i64 first_byte(int layer, bool transposed = false) const {
    return before(layer, [&](int l) { return packed_bytes(l, transposed); });
  }

  VICINO_INLINE constexpr i64 statistics() const {
    return static_cast<int>(Statistic::end) * first_filter(depth);
  }

  template <class SizeOf>
  VICINO_INLINE static constexpr i64 before(int layer, SizeOf size_of_layer) {
    i64 total = 0;
#ifdef __CUDACC__
#pragma unroll 1
#endif
    for (int l = 0; l < layer; ++l) total += size_of_layer(l);
    return total;
  }
};

}  // namespace vicino::kernels
