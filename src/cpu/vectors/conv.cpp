// The inner loops of convolutions and other products. Unlike the rest of the library, they may fuse
// multiplies and adds.
#include "cpu/product_loops.hpp"
#include "cpu/vectors/activation.hpp"
#include "cpu/vectors/vector.hpp"

namespace vicino::cpu {
namespace {

// The tile's accumulators take all the vector registers that the operands leave.
constexpr int lanes = vector_bytes / 4;
constexpr int vectors = 2;
constexpr int pixels = vector_registers == 32 ? 12 : 6;
static_assert(pixels <= ProductLoops::most_rows && vectors * lanes <= ProductLoops::widest_panel);

// One vector of the tile's epilogue, of which the first `count` lanes have filters.
template <class Value>
VICINO_INLINE void finish_vector(const ConvTile<Value>& tile, kernels::Nonlinearity activation,
                                 const Value* scales, int p, int v, Vector<Value, lanes> sum,
                                 int count = lanes) {
  using V = Vector<Value, lanes>;
  const long place = p * tile.pitch + v * lanes;
  if (scales != nullptr) sum *= load<V>(scales + v * lanes);
  sum += load<V>(tile.bias + v * lanes);
  if (tile.residual != nullptr) {
    V some{};
    if (count < lanes) copy_lanes(&some, tile.residual + place, count);
    sum += count < lanes ? some : load<V>(tile.residual + place);
  }
  sum = activate(activation, sum, tile.slope);
  count < lanes ? copy_lanes(tile.out + place, &sum, count) : store(tile.out + place, sum);
}

template <class Value>
[[gnu::noinline]] void finish(const ConvTile<Value> tile, const Value* sums, long pitch,
                              const Value* scales) {
  const int filters = vectors * lanes - tile.missing;
  for (int v = 0; v * lanes < filters; ++v) {
    for (int p = 0; p < pixels; ++p) {
      finish_vector(tile, tile.activation, scales, p, v,
                    load<Vector<Value, lanes>>(sums + p * pitch + v * lanes), filters - v * lanes);
    }
  }
}

// The epilogue of the first `used` vectors of each pixel.
template <int used, class Value>
VICINO_INLINE void finish_sums(const ConvTile<Value>& tile, const Value* scales,
                               const Vector<Value, lanes> (&sums)[pixels][vectors]) {
  // A shallow layer spends much of its time here, so the cheap activations stay in the registers.
  const int last_lanes = used == 1 ? vectors * lanes - tile.missing : lanes;
  const auto finish_with = [&](auto activation) __attribute__((always_inline)) {
#pragma GCC unroll 24
    for (int i = 0; i < pixels * used; ++i)
      finish_vector(tile, activation, scales, i / used, i % used, sums[i / used][i % used],
                    last_lanes);
  };
  using enum kernels::Nonlinearity;
  if (used == 1 || tile.missing == 0) {
    if (tile.activation == none) return finish_with(none);
    if (tile.activation == relu) return finish_with(relu);
  }

  // Indexing `sums` itself in a loop would keep it out of the registers.
  Vector<Value, lanes> spilled[pixels * used];
#pragma GCC unroll 24
  for (int i = 0; i < pixels * used; ++i) spilled[i] = sums[i / used][i % used];
  finish(tile, reinterpret_cast<const Value*>(spilled), used * lanes, scales);
}

template <class Value>
VICINO_INLINE bool reads_only_padding(const Value* const* inputs, const Value* padding) {
  for (int p = 0; p < pixels; ++p) {
    if (inputs[p] != padding) return false;
  }
  return true;
}

template <class Value>
void multiply_tile(const ConvTile<Value>& tile, const Value* scales, long first) {
  using V = Vector<Value, lanes>;
  V sums[pixels][vectors] = {};
  const Value* weights = tile.weights;
  const auto add = [&](auto input) {
    VICINO_UNROLL
    for (int p = 0; p < pixels; ++p) {
      VICINO_UNROLL
      for (int v = 0; v < vectors; ++v) sums[p][v] += input(p, v) * load<V>(weights + v * lanes);
    }
    weights += vectors * lanes;
  };

  for (int tap = 0; tap < tile.taps; ++tap) {
    const Value* const* inputs = tile.inputs + tap * pixels;
    if (kernels::same<Value, int> && tile.depthwise) {
      add([&](int p, int v) { return load<V>(inputs[p] + first + v * lanes); });
      continue;
    }
    if (reads_only_padding(inputs, tile.padding)) {
      weights += long{tile.channels} * vectors * lanes;
      continue;
    }
    for (long c = first; c < first + tile.channels; ++c)
      add([&](int p, int) { return inputs[p][c]; });
  }
  finish_sums<vectors>(tile, scales, sums);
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
void multiply_narrow(const ConvTile<float>& tile, const float* scales, long first) {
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
  finish_sums<1>(tile, scales, sums);
}

// The first `used` vectors of a depthwise panel. With `across` above 1, each input is loaded once
// for all the pixels that read it in a row of the kernel.
template <int used, int across, int stride>
void multiply_depthwise(const ConvTile<float>& tile, const float* scales, long first) {
  Floats sums[pixels][vectors] = {};
  for (long tap = 0; tap < tile.taps; tap += across) {
    const float* const* inputs = tile.inputs + tap * pixels;
    const float* weights = tile.weights + tap * vectors * lanes;
#pragma GCC unroll 64
    for (int i = 0; i < ((pixels - 1) * stride + across) * used; ++i) {
      const int column = i / used;
      const int v = i % used;
      const int last = column / stride < pixels ? column / stride : pixels - 1;  // that reads it
      const auto input =
          load<Floats>(inputs[(column - last * stride) * pixels + last] + first + v * lanes);
      VICINO_UNROLL
      for (int x = 0; x < across; ++x) {
        if (const int p = (column - x) / stride; p >= 0 && p < pixels && p * stride + x == column)
          sums[p][v] += input * load<Floats>(weights + (x * vectors + v) * lanes);
      }
    }
  }
  finish_sums<used>(tile, scales, sums);
}

template <class Value, void (*multiply)(const ConvTile<Value>&, const Value*, long)>
[[gnu::noinline, gnu::flatten]] void multiply_run(const ConvTile<Value>& start, const Value* scales,
                                                  TileRun run) {
  ConvTile<Value> tile = start;  // which the stores cannot alias
  for (int done = 0; done < run.tiles; ++done) {
    if (!tile.depthwise) {  // or else the epilogue's stores would all wait for memory at once
      VICINO_UNROLL
      for (int p = 0; p < pixels; ++p) {
        for (int at = 0; at < vectors * lanes; at += 16)
          __builtin_prefetch(tile.out + p * tile.pitch + at, 1);
      }
    }
    multiply(tile, scales, tile.first_channel + done * run.advance);
    tile.out += pixels * tile.pitch;
    if (tile.residual != nullptr) tile.residual += pixels * tile.pitch;
  }
}

// Wider kernels leave no registers for a second vector.
template <int used>
auto depthwise_loop(TileRun run) {
  if (run.stride == 1 && run.across == 3)
    return multiply_run<float, multiply_depthwise<used, 3, 1>>;
  if (run.stride == 2 && run.across == 3)
    return multiply_run<float, multiply_depthwise<used, 3, 2>>;
  if constexpr (used == 1) {
    if (run.stride == 1 && run.across == 5) return multiply_run<float, multiply_depthwise<1, 5, 1>>;
    if (run.stride == 2 && run.across == 5) return multiply_run<float, multiply_depthwise<1, 5, 2>>;
    if (run.stride == 1 && run.across == 7) return multiply_run<float, multiply_depthwise<1, 7, 1>>;
  }
  return multiply_run<float, multiply_depthwise<used, 1, 1>>;
}

void multiply_scaled(const ConvTile<float>& tile, const float* scales, TileRun run) {
  if (run.together == 1) return multiply_run<float, multiply_narrow<1>>(tile, scales, run);
  if (run.together == 2) return multiply_run<float, multiply_narrow<2>>(tile, scales, run);
  if (run.together == 4) return multiply_run<float, multiply_narrow<4>>(tile, scales, run);
  if (!tile.depthwise) return multiply_run<float, multiply_tile<float>>(tile, scales, run);
  if (tile.missing < lanes && run.across < 5)
    return depthwise_loop<vectors>(run)(tile, scales, run);
  for (int done = 0; done < vectors * lanes - tile.missing; done += lanes) {
    ConvTile<float> part = tile;
    part.first_channel += done;
    part.weights += done;
    part.bias += done;
    part.out += done;
    if (part.residual != nullptr) part.residual += done;
    part.missing = tile.missing + done > lanes ? tile.missing + done : lanes;
    depthwise_loop<1>(run)(part, scales == nullptr ? nullptr : scales + done, run);
  }
}

template <class Value>
void multiply(const ConvTile<Value>& tile) {
  multiply_run<Value, multiply_tile<Value>>(tile, nullptr, {});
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
extern const ConvLoops conv_loops{pixels, vectors* lanes, multiply<float>, multiply<int>,
                                  add_products};
extern const ProductLoops product_loops{&conv_loops,  multiply_scaled, finish<float>,
                                        dot_products, softmax_step,    softmax_slopes};
}  // namespace VICINO_LEVEL

}  // namespace vicino::cpu
