// Reduces rows of features.
#include <type_traits>

#include "cpu/vectors/vector.hpp"

namespace vicino::cpu {
namespace {

using namespace kernels;

// The running maxima and minima of a vector of channels, on the bits alone. That serves every
// type, and is exact for NaN and signed zeros. As signed integers, positive floats keep their order
// and negative ones reverse it; as unsigned integers, the negative come last.
template <class Feature, int lanes>
struct Extremes {
  using Signed = Vector<Bits<Feature>, lanes>;
  using Unsigned = Vector<std::make_unsigned_t<Bits<Feature>>, lanes>;

  Signed lowest = Signed{} + magnitude_mask<Feature>;
  Signed highest = ~lowest;
  Unsigned last{};

  void add(const Feature* row) {
    const auto bits = load<Signed>(row);
    highest = larger(highest, bits);
    lowest = smaller(lowest, bits);
    last = larger(last, reinterpret_cast<Unsigned>(bits));
  }

  Signed result(Reduction reduction) const {
    const auto late = reinterpret_cast<Signed>(last);
    const auto has_nan = larger(highest, late & magnitude_mask<Feature>) > infinity_bits<Feature>;
    const Signed extreme = reduction == Reduction::max ? (highest >= 0 ? highest : lowest)
                                                       : (late < 0 ? late : lowest);
    return has_nan ? Signed{} + magnitude_mask<Feature> : extreme;
  }

  template <class V>
  static V larger(V a, V b) {
    return a > b ? a : b;
  }
  static Signed smaller(Signed a, Signed b) { return a < b ? a : b; }
};

// Reads and writes the vectors of a row as they come.
template <class Feature, int vectors>
struct PlainRow {
  using V = Vector<Feature, vector_bytes / sizeof(Feature)>;

  V read(const Feature* row, int v) const {
    return load<V>(row + v * (sizeof(V) / sizeof(Feature)));
  }
  void write(Feature* row, int v, V values) const {
    store(row + v * (sizeof(V) / sizeof(Feature)), values);
  }
};

#ifdef __AVX512F__
// NumPy's rows seldom start at a cache line, and a vector that straddles two costs twice. So
// vectors follow the lines, and the first holds both ends of the row:
//
//   lines   |. . a b|c d e f|g h . .|      vectors   g h a b, c d e f
template <class Feature, int vectors>
struct SkewedRow {
  using V = typename PlainRow<Feature, vectors>::V;

  int skew;  // bytes
  __mmask16 head = 0xffff << skew / 4;

  V read(const Feature* row, int v) const {
    const char* line = reinterpret_cast<const char*>(row) - skew;
    if (v > 0) return load<V>(line + 64 * v);
    return reinterpret_cast<V>(
        _mm512_mask_loadu_ps(_mm512_maskz_loadu_ps(head, line), ~head, line + 64 * vectors));
  }

  void write(Feature* row, int v, V values) const {
    char* line = reinterpret_cast<char*>(row) - skew;
    if (v > 0) return store(line + 64 * v, values);
    _mm512_mask_storeu_ps(line, head, reinterpret_cast<__m512>(values));
    _mm512_mask_storeu_ps(line + 64 * vectors, ~head, reinterpret_cast<__m512>(values));
  }
};
#endif

// Asks for `width` channels of the row that comes 4 KiB of reading after row `i`.
template <int width, class Feature>
void prefetch_after(const RowReduction& rows, const Feature* start, int i) {
  constexpr int bytes = width * sizeof(Feature);
  if (i >= rows.count - 4096 / bytes) return;
  const auto* row =
      reinterpret_cast<const char*>(start + rows.indices[i + 4096 / bytes] * rows.row_stride);
  VICINO_UNROLL
  for (int at = 0; at <= bytes; at += 64) __builtin_prefetch(row + at);
}

// GCC would load it again for each use.
template <class V>
V in_register(V vector) {
#ifdef __x86_64__
  asm("" : "+v"(vector));
#endif
  return vector;
}

// The processor's own maximum is faster, where it has one for the type. It takes either zero, so
// the signs are combined apart. It may drop a NaN: a sum beside it notices, and this returns false.
template <bool greatest, class Feature, int vectors, template <class, int> class Row>
bool native_extremes(const RowReduction& rows, const Feature* start, Feature* out,
                     const Row<Feature, vectors> form) {
  constexpr int lanes = vector_bytes / sizeof(Feature);
  using V = Vector<Feature, lanes>;
  using Words = Vector<Bits<Feature>, lanes>;
  V best[vectors];
  Words signs[vectors];
  V sums[vectors];
  VICINO_UNROLL
  for (int v = 0; v < vectors; ++v) {
    best[v] = sums[v] = form.read(start + rows.indices[0] * rows.row_stride, v);
    signs[v] = reinterpret_cast<Words>(best[v]);
  }
  for (int i = 1; i < rows.count; ++i) {
    const Feature* row = start + rows.indices[i] * rows.row_stride;
    prefetch_after<vectors * lanes>(rows, start, i);
    VICINO_UNROLL
    for (int v = 0; v < vectors; ++v) {
      const V values = in_register(form.read(row, v));
      const auto bits = reinterpret_cast<Words>(values);
      best[v] = greatest ? greater(best[v], values) : lesser(best[v], values);
      signs[v] = greatest ? signs[v] & bits : signs[v] | bits;
      sums[v] += values;
    }
  }
  VICINO_UNROLL
  for (int v = 0; v < vectors; ++v) {
    const Words size = reinterpret_cast<Words>(best[v]) & magnitude_mask<Feature>;
    form.write(out, v, reinterpret_cast<V>(size | (signs[v] & ~magnitude_mask<Feature>)));
    sums[0] += sums[v];
  }
  return at_most(sums[0], sums[0]) == (1U << lanes) - 1;
}

template <class Feature, int vectors>
bool native_extremes(const RowReduction& rows, const Feature* start, Feature* out) {
  const auto reduce = [&](auto form) {
    return rows.reduction == Reduction::max ? native_extremes<true>(rows, start, out, form)
                                            : native_extremes<false>(rows, start, out, form);
  };
#ifdef __AVX512F__
  const int skew = reinterpret_cast<u64>(start) % 64;
  if (skew != 0 && rows.row_stride * sizeof(Feature) % 64 == 0) {
    return reduce(SkewedRow<Feature, vectors>{skew});
  }
#endif
  return reduce(PlainRow<Feature, vectors>{});
}

// Such a thread's comparisons would take the smallest numbers for zero.
bool flushes_denormals() {
  static const volatile float least = 0x1p-149F;
  return !(least > 0);
}

// Reduces `vectors * lanes` channels to their maxima or minima.
template <class Feature, int lanes, int vectors>
void extremes(const RowReduction& rows, const Feature* start, Feature* out) {
  if constexpr (sizeof(Feature) >= 4 && lanes * sizeof(Feature) == vector_bytes) {
    if (!flushes_denormals() && native_extremes<Feature, vectors>(rows, start, out)) return;
  }
  Extremes<Feature, lanes> blocks[vectors];
  for (int i = 0; i < rows.count; ++i) {
    const Feature* row = start + rows.indices[i] * rows.row_stride;
    VICINO_UNROLL
    for (int v = 0; v < vectors; ++v) blocks[v].add(row + v * lanes);
  }
  const Reduction reduction = rows.reduction;
  VICINO_UNROLL
  for (int v = 0; v < vectors; ++v) store(out + v * lanes, blocks[v].result(reduction));
}

// For `width` channels, finds the lowest index that holds the result or a NaN. Both zeros are
// equal.
template <class Feature, int width>
void find_winners(const RowReduction& rows, const Feature* start, const Feature* results,
                  int* out) {
  using Word = Bits<Widened<Feature>>;
  constexpr int lanes = clamp<int>(vector_bytes / sizeof(Word), 1, width);
  constexpr int vectors = width / lanes;
  using V = Vector<Word, lanes>;
  const auto words = [](const Feature* from) {
    return __builtin_convertvector(load<Vector<Bits<Feature>, lanes>>(from), V);
  };
  V wanted[vectors];
  V compared[vectors];
  V winners[vectors];
  for (int v = 0; v < vectors; ++v) {
    const V result = words(results + v * lanes);
    compared[v] = (result & magnitude_mask<Feature>) == 0 ? V{} + magnitude_mask<Feature> : ~V{};
    wanted[v] = result & compared[v];
    winners[v] = V{} + no_index;
  }
  for (int i = 0; i < rows.count; ++i) {
    const Feature* row = start + rows.indices[i] * rows.row_stride;
    const V index = V{} + rows.indices[i];
    VICINO_UNROLL
    for (int v = 0; v < vectors; ++v) {
      const V bits = words(row + v * lanes);
      const V lower = index < winners[v] ? index : winners[v];
      winners[v] = (bits & compared[v]) == wanted[v] ? lower : winners[v];
      winners[v] = (bits & magnitude_mask<Feature>) > infinity_bits<Feature> ? lower : winners[v];
    }
  }
  for (int v = 0; v < vectors; ++v) {
    store(out + v * lanes, __builtin_convertvector(winners[v], Vector<int, lanes>));
  }
}

// Reduces `width` channels to their sums or means. Short sums are added up in double, so that the
// error does not grow with the ball.
template <class Feature, int width>
void sums(const RowReduction& rows, const Feature* start, Feature* out) {
  constexpr int short_sum = 128;
  double totals[width] = {};
  for (int first = 0; first < rows.count; first += short_sum) {
    Widened<Feature> partial[width] = {};
    for (int i = first; i < clamp(first + short_sum, 0, rows.count); ++i) {
      const Feature* row = start + rows.indices[i] * rows.row_stride;
#pragma omp simd
      for (int c = 0; c < width; ++c) partial[c] += widen(row[c]);
    }
    for (int c = 0; c < width; ++c) totals[c] += partial[c];
  }
  const double divisor = rows.reduction == Reduction::mean ? rows.count : 1;
  for (int c = 0; c < width; ++c) {
    out[c] = narrow<Feature>(static_cast<Widened<Feature>>(totals[c] / divisor));
  }
}

// Reduces the channels from `channel` on: `width` at a time, then the rest in narrower blocks.
template <class Feature, int width>
void reduce_from(const RowReduction& rows, int channel) {
  constexpr int lanes = clamp<int>(vector_bytes / sizeof(Feature), 1, width);
  for (; channel + width <= rows.channels; channel += width) {
    const Feature* start = static_cast<const Feature*>(rows.start) + channel * rows.column_stride;
    Feature* out = static_cast<Feature*>(rows.out) + channel;
    if (rows.winners != nullptr) {
      find_winners<Feature, width>(rows, start, out, rows.winners + channel);
    } else if (!adds(rows.reduction)) {
      extremes<Feature, lanes, width / lanes>(rows, start, out);
    } else {
      sums<Feature, width>(rows, start, out);
    }
  }
  if constexpr (width > 1) {
    if (channel < rows.channels) reduce_from<Feature, width / 2>(rows, channel);
  }
}

template <class Feature>
void reduce(const RowReduction& rows) {
  if (rows.column_stride == 1) {
    reduce_from<Feature, 4 * vector_bytes / sizeof(Feature)>(rows, 0);
  } else {
    reduce_from<Feature, 1>(rows, 0);
  }
}

}  // namespace

namespace VICINO_LEVEL {
extern const std::array<void (*)(const RowReduction&), 4> row_loops{
    reduce<Float16>, reduce<BFloat16>, reduce<float>, reduce<double>};
}

}  // namespace vicino::cpu
