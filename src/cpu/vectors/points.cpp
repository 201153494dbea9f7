// The inner loops of the point operators: distance tests, reductions and a small sort.
#include "cpu/vectors/vector.hpp"

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include <type_traits>
#include <utility>

namespace vicino::cpu {
namespace {

using namespace kernels;

// at_most(a, b) has a bit for each lane in which a <= b.
#if defined(__AVX512F__)
constexpr const char* level = "AVX-512";
u32 at_most(__m512 a, __m512 b) { return _mm512_cmp_ps_mask(a, b, _CMP_LE_OQ); }
u32 at_most(__m512d a, __m512d b) { return _mm512_cmp_pd_mask(a, b, _CMP_LE_OQ); }
#elif defined(__AVX2__)
constexpr const char* level = "AVX2";
u32 at_most(__m256 a, __m256 b) { return _mm256_movemask_ps(_mm256_cmp_ps(a, b, _CMP_LE_OQ)); }
u32 at_most(__m256d a, __m256d b) { return _mm256_movemask_pd(_mm256_cmp_pd(a, b, _CMP_LE_OQ)); }
#elif defined(__x86_64__)
constexpr const char* level = "SSE2";
u32 at_most(__m128 a, __m128 b) { return _mm_movemask_ps(_mm_cmple_ps(a, b)); }
u32 at_most(__m128d a, __m128d b) { return _mm_movemask_pd(_mm_cmple_pd(a, b)); }
#else
constexpr const char* level = "NEON";
template <class V>
u32 at_most(V a, V b) {
  const auto passes = a <= b;
  u32 bits = 0;
  for (u32 lane = 0; lane < sizeof(V) / sizeof(a[0]); ++lane) bits |= passes[lane] & (1U << lane);
  return bits;
}
#endif

// For each byte, the numbers of its set bits, and how many there are.
struct SetBits {
  alignas(32) int numbers[256][8]{};
  unsigned char count[256]{};

  constexpr SetBits() {
    for (int byte = 0; byte < 256; ++byte) {
      for (int bit = 0; bit < 8; ++bit) {
        if ((byte >> bit & 1) != 0) numbers[byte][count[byte]++] = bit;
      }
    }
  }
};
constexpr SetBits set_bits;

template <class Scalar>
int search(const RunSearch<Scalar>& arguments, int* places) {
  constexpr int lanes = vector_bytes / sizeof(Scalar);
  constexpr int group = lanes < 8 ? lanes : 8;
  using V = Vector<Scalar, lanes>;
  const RunSearch<Scalar> ball = arguments;  // a copy, which stores to `places` cannot alias
  const V limit = ball.limit - V{};
  int found = 0;
  const auto test = [&](int at) {
    return at_most(
        squared_length(load<V>(ball.x + at) - ball.query.x, load<V>(ball.y + at) - ball.query.y,
                       load<V>(ball.z + at) - ball.query.z),
        limit);
  };
  const auto note = [&](int at, u32 hits) {
    for (int first = 0; first < lanes; first += group) {
      const u32 byte = hits >> first & 0xff;
      store(places + found, load<Vector<int, group>>(set_bits.numbers[byte]) + (at + first));
      found += set_bits.count[byte];
    }
  };
  for (int run = 0; run < ball.run_count; ++run) {
    const int end = ball.runs[run].end;
    int at = ball.runs[run].begin;
    // Long runs, as in a scan, have long stretches without a hit.
    for (; end - at >= 8 * lanes; at += 4 * lanes) {
      const u32 hits[]{test(at), test(at + lanes), test(at + 2 * lanes), test(at + 3 * lanes)};
      if ((hits[0] | hits[1] | hits[2] | hits[3]) == 0) continue;
      for (int i = 0; i < 4; ++i) note(at + i * lanes, hits[i]);
    }
    for (; at < end; at += lanes) note(at, test(at) & ((1U << clamp(end - at, 0, lanes)) - 1));
  }
  return found;
}

template <class T, int lanes>
Vector<T, lanes> lane_numbers() {
  Vector<T, lanes> numbers{};
  for (int lane = 0; lane < lanes; ++lane) numbers[lane] = static_cast<T>(lane);
  return numbers;
}

template <class T, int lanes>
T greatest_lane(Vector<T, lanes> vector) {
  if constexpr (lanes == 2) {
    return greater(vector[0], vector[1]);
  } else {
    const auto halves = bit_cast<Pack<Unaligned<Vector<T, lanes / 2>>, 2>>(vector);
    return greatest_lane<T, lanes / 2>(greater(halves.at[0].vector, halves.at[1].vector));
  }
}

// The last lane of `before`, then all but the last of `vector`.
template <class V, std::size_t... lane>
V shifted(V before, V vector, std::index_sequence<lane...>) {
#ifdef __clang__
  return __builtin_shufflevector(before, vector, (lane + sizeof...(lane) - 1)...);
#else
  return __builtin_shuffle(before, vector,
                           decltype(before < vector){lane + sizeof...(lane) - 1 ...});
#endif
}

// Every entry keeps its point, takes the new one or takes the one before it, without a branch.
template <class Scalar>
void insert(SortedPoints<Scalar>& list, const Neighbour<Scalar>* points, int count) {
  constexpr int lanes = vector_bytes / sizeof(Scalar);
  using V = Vector<Scalar, lanes>;
  using I = Vector<Bits<Scalar>, lanes>;
  constexpr std::make_index_sequence<lanes> each_lane;
  const int size = list.size;
  for (int i = 0; i < count; ++i) {
    const V distance = points[i].distance - V{};
    const I index = points[i].index - I{};
    const auto precedes = [&](V distances, I indices) {
      return (distance < distances) | ((distance == distances) & (index < indices));
    };
    V distances_before = V{} - 1;
    I indices_before{};
    for (int at = 0; at < size; at += lanes) {
      const V distances = load<V>(list.distances + at);
      const I indices = load<I>(list.indices + at);
      const V shifted_distances = shifted(distances_before, distances, each_lane);
      const I shifted_indices = shifted(indices_before, indices, each_lane);
      const auto changes = precedes(distances, indices);
      const auto shifts = precedes(shifted_distances, shifted_indices);
      store(list.distances + at, shifts ? shifted_distances : (changes ? distance : distances));
      store(list.indices + at, shifts ? shifted_indices : (changes ? index : indices));
      distances_before = distances;
      indices_before = indices;
    }
  }
}

template <class Scalar>
int approach(const Approach<Scalar>& arguments) {
  constexpr int lanes = vector_bytes / sizeof(Scalar);
  using V = Vector<Scalar, lanes>;
  const auto [x, y, z, distances, run, sample] = arguments;
  V farthest = V{} - 1;
  for (int at = run.begin; at < run.end; at += lanes) {
    const auto inside = lane_numbers<Scalar, lanes>() < static_cast<Scalar>(run.end - at);
    const V before = load<V>(distances + at);
    const V now =
        lesser(before, squared_length(load<V>(x + at) - sample.x, load<V>(y + at) - sample.y,
                                      load<V>(z + at) - sample.z));
    store(distances + at, inside ? now : before);
    farthest = inside ? greater(farthest, now) : farthest;
  }
  const V wanted = greatest_lane<Scalar, lanes>(farthest) - V{};
  for (int at = run.begin;; at += lanes) {
    if (const u32 found = at_most(wanted, load<V>(distances + at)))
      return at + __builtin_ctz(found);
  }
}

// An index's place is the number of smaller ones. That takes no unpredictable branch.
void sort_by_rank(const int* indices, int count, int* out) {
  constexpr int lanes = vector_bytes / sizeof(int);
  using V = Vector<int, lanes>;
  for (int first = 0; first < count; first += lanes) {
    const int width = clamp(count - first, 0, lanes);
    V mine{};
    for (int lane = 0; lane < width; ++lane) mine[lane] = indices[first + lane];
    V ranks{};
    for (int i = 0; i < count; ++i) ranks -= mine > indices[i];
    for (int lane = 0; lane < width; ++lane) out[ranks[lane]] = mine[lane];
  }
}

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

// Reduces `vectors * lanes` channels to their maxima or minima.
template <class Feature, int lanes, int vectors>
void extremes(const RowReduction& rows, const Feature* start, Feature* out) {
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
extern const ConvLoops conv_loops;
extern const VectorLoops loops{level,
                               {search<float>, approach<float>, insert<float>},
                               {search<double>, approach<double>, insert<double>},
                               sort_by_rank,
                               {reduce<Float16>, reduce<BFloat16>, reduce<float>, reduce<double>},
                               &conv_loops};
}  // namespace VICINO_LEVEL

}  // namespace vicino::cpu
