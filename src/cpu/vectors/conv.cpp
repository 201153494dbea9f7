// The inner loops of convolutions and other products. Unlike the rest of the library, they may fuse
// multiplies and adds.
#include "cpu/product_loops.hpp"
#include "cpu/vectors/epilogue.hpp"
#include "cpu/vectors/vector.hpp"

namespace vicino::cpu {
namespace {

// The tile's accumulators take all the vector registers that the operands leave.
constexpr int lanes = vector_bytes / 4;
constexpr int vectors = 2;
constexpr int pixels = vector_registers == 32 ? 12 : 6;
static_assert(pixels <= ProductLoops::most_rows && vectors * lanes <= ProductLoops::widest_panel);

template <class Value>
VICINO_INLINE bool reads_only_padding(const Value* const* inputs, const Value* padding) {
  for (int p = 0; p < pixels; ++p) {
    if (inputs[p] != padding) return false;
  }
  return true;
}

template <class Value>
void multiply_tile(const ConvTile<Value>& tile, long first) {
  using V = Vector<Value, lanes>;
  V sums[pixels][vectors] = {};
  const Value* weights = tile.weights;
  for (int tap = 0; tap < tile.taps; ++tap) {
    const Value* const* inputs = tile.inputs + tap * pixels;
    if (reads_only_padding(inputs, tile.padding)) {
      weights += long{tile.channels} * vectors * lanes;
      continue;
    }
    for (long c = first; c < first + tile.channels; ++c, weights += vectors * lanes) {
      VICINO_UNROLL
      for (int p = 0; p < pixels; ++p) {
        VICINO_UNROLL
        for (int v = 0; v < vectors; ++v) sums[p][v] += inputs[p][c] * load<V>(weights + v * lanes);
      }
    }
  }
  finish_sums<vectors>(tile.to, sums, pixels, tile.filters);
}

// Broadcasts `together` adjacent values across a vector.
template <int together>
VICINO_INLINE Floats repeated(const float* from) {
  if constexpr (together == 1) {
    return *from - Floats{};
  } else if constexpr (together == 2) {
    using kernels::u64;
    return __builtin_bit_cast(Floats, load<u64>(from) + Vector<u64, lanes / 2>{});
  } else {
#if defined(__AVX512F__)
    return _mm512_maskz_broadcast_f32x4(0xffff, load<__m128>(from));
#elif defined(__AVX2__)
    return _mm256_broadcast_ps(reinterpret_cast<const __m128*>(from));
#else
    return load<Floats>(from);
#endif
  }
}

// A narrow panel spends its spare lanes and accumulators on more channels, and adds those up last.
template <int together>
void multiply_narrow(const ConvTile<float>& tile, long first) {
  Floats sums[pixels][vectors] = {};
  const float* weights = tile.weights;
  const long end = first + tile.channels;
  for (int tap = 0; tap < tile.taps; ++tap) {
    const float* const* inputs = tile.inputs + tap * pixels;
    const auto add = [&](long c, int v) __attribute__((always_inline)) {
      VICINO_UNROLL
      for (int p = 0; p < pixels; ++p)
        sums[p][v] += repeated<together>(inputs[p] + c) * load<Floats>(weights);
      weights += lanes;
    };
    long c = first;
    for (; c + together < end; c += 2 * together) {
      add(c, 0);
      add(c + together, 1);
    }
    if (c < end) add(c, 0);
  }
  VICINO_UNROLL
  for (auto& [sum, other] : sums) {
    sum += other;
    VICINO_UNROLL
    for (int left = together; left > 1; left /= 2) {
      sum = shuffled(sum, sum, [](int i) { return 2 * i % lanes; }) +
            shuffled(sum, sum, [](int i) { return 2 * i % lanes + 1; });
    }
  }
  finish_sums<1>(tile.to, sums, pixels, tile.filters);
}

template <class Value, void (*multiply)(const ConvTile<Value>&, long)>
[[gnu::noinline, gnu::flatten]] void multiply_each(const ConvTile<Value>& start, TileRun run) {
  ConvTile<Value> tile = start;  // which the stores cannot alias
  for (int done = 0; done < run.tiles; ++done, tile.to = tile.to.from(pixels, 0)) {
    // Without these, the epilogue's stores would all wait for memory at once.
    VICINO_UNROLL
    for (int p = 0; p < pixels; ++p) {
      for (int at = 0; at < vectors * lanes; at += 16)
        __builtin_prefetch(tile.to.out + p * tile.to.pitch + at, 1);
    }
    multiply(tile, tile.first_channel + done * run.advance);
  }
}

void multiply_run(const ConvTile<float>& tile, TileRun run) {
  if (run.together == 1) return multiply_each<float, multiply_narrow<1>>(tile, run);
  if (run.together == 2) return multiply_each<float, multiply_narrow<2>>(tile, run);
  if (run.together == 4) return multiply_each<float, multiply_narrow<4>>(tile, run);
  multiply_each<float, multiply_tile<float>>(tile, run);
}

template <class Value>
void multiply(const ConvTile<Value>& tile) {
  multiply_each<Value, multiply_tile<Value>>(tile, {});
}

[[gnu::flatten]] void finish_stored(Epilogue<float> to, const float* stored, long pitch, int count,
                                    int filters) {
  for (int f = 0; f < filters; f += lanes) {
    Floats sums[pixels][1] = {};
    VICINO_UNROLL
    for (int p = 0; p < pixels; ++p) {
      if (p < count) sums[p][0] = load<Floats>(stored + p * pitch + f);
    }
    finish_sums<1>(to.from(0, f), sums, count, filters - f);
  }
}

// `rows` rows at a time from `first` on, and then the rest in one smaller tile.
template <int rows>
void add_products_from(const RowProducts work, int first) {
  for (; first + rows <= work.count; first += rows) {
    Floats sums[rows][vectors] = {};
    const float* const* inputs = work.inputs + first;
    const float* panel = work.panel;
    for (long k = 0; k != work.depth * work.step; k += work.step, panel += vectors * lanes) {
      VICINO_UNROLL
      for (int p = 0; p < rows; ++p) {
        VICINO_UNROLL
        for (int v = 0; v < vectors; ++v)
          sums[p][v] += inputs[p][k] * load<Floats>(panel + v * lanes);
      }
    }
    VICINO_UNROLL
    for (int p = 0; p < rows; ++p) {
      float* out = work.outputs[first + p] + work.first_column;
      VICINO_UNROLL
      for (int v = 0; v < vectors; ++v)
        store(out + v * lanes, load<Floats>(out + v * lanes) + sums[p][v]);
    }
  }
  if constexpr (rows > 1) {
    if (first < work.count) add_products_from<rows - 1>(work, first);
  }
}

void add_products(const RowProducts& work) { add_products_from<pixels>(work, 0); }

float sum_of(Floats values) {
  float sum = 0;
#pragma omp simd reduction(+ : sum)
  for (int lane = 0; lane < lanes; ++lane) sum += values[lane];
  return sum;
}

// `count` rows at a time, against four filters.
template <int count>
void dot_products_from(const DotProducts work, int first) {
  constexpr int filters = DotProducts::filters;
  for (; first + count <= work.count; first += count) {
    Floats sums[count * filters] = {};
    const auto input = [&](int i) { return work.inputs[first + i / filters]; };
    int k = 0;
    for (; k + lanes <= work.depth; k += lanes) {
#pragma GCC unroll 24
      for (int i = 0; i < count * filters; ++i)
        sums[i] += load<Floats>(input(i) + k) * load<Floats>(work.weights[i % filters] + k);
    }
#pragma GCC unroll 24
    for (int i = 0; i < count * filters; ++i) {
      float sum = sum_of(sums[i]);
      for (int c = k; c < work.depth; ++c) sum += input(i)[c] * work.weights[i % filters][c];
      work.out[(first + i / filters) * work.pitch + i % filters] = sum;
    }
  }
  if constexpr (count > 1) dot_products_from<count - 1>(work, first);
}

void dot_products(const DotProducts& work) { dot_products_from<pixels / 2>(work, 0); }

void softmax_step(const SoftmaxStep& step) {
  constexpr long panel = vectors * lanes;
  const auto [keys, width, scores, maxima, totals, results] = step;
  for (int first = 0; first < panel; first += lanes) {
    const auto before = load<Floats>(maxima + first);
    Floats maximum = before;
    for (int key = 0; key < keys; ++key) {
      const auto score = load<Floats>(scores + key * panel + first);
      maximum = score > maximum ? score : maximum;
    }
    Floats total{};
    for (int key = 0; key < keys; ++key) {
      float* at = scores + key * panel + first;
      const Floats weight = exponential(load<Floats>(at) - maximum);
      store(at, weight);
      total += weight;
    }
    const Floats factor = exponential(before - maximum);
    store(maxima + first, maximum);
    store(totals + first, load<Floats>(totals + first) * factor + total);
    for (float* at = results + first; at < results + width * panel; at += panel)
      store(at, load<Floats>(at) * factor);
  }
}

void softmax_slopes(const SoftmaxSlopes& step) {
  const auto [keys, scores, slopes, log_sums, mean_slopes] = step;
  for (long at = 0; at < long{keys} * vectors * lanes; at += lanes) {
    const long query = at % (vectors * lanes);
    const Floats weight = exponential(load<Floats>(scores + at) - load<Floats>(log_sums + query));
    store(scores + at, weight);
    store(slopes + at, weight * (load<Floats>(slopes + at) - load<Floats>(mean_slopes + query)));
  }
}

}  // namespace

namespace VICINO_LEVEL {
extern const DepthwiseLoops depthwise_loops;
extern const ConvLoops conv_loops{pixels, vectors* lanes, multiply<float>, multiply<int>,
                                  add_products};
extern const ProductLoops product_loops{&conv_loops,   &depthwise_loops, multiply_run,
                                        finish_stored, dot_products,     softmax_step,
                                        softmax_slopes};
}  // namespace VICINO_LEVEL

}  // namespace vicino::cpu
