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

// A row of the tile's epilogue. `sum_of(v)` gives its vectors.
template <class Value, class SumOf>
VICINO_INLINE void finish_pixel(const ConvTile<Value>& tile, kernels::Nonlinearity activation,
                                int p, const Value* scales, SumOf sum_of) {
  using V = Vector<Value, lanes>;
  VICINO_UNROLL
  for (int v = 0; v < vectors; ++v) {
    const long place = p * tile.pitch + v * lanes;
    V sum = sum_of(v);
    if (scales != nullptr) sum *= load<V>(scales + v * lanes);
    sum += load<V>(tile.bias + v * lanes);
    if (tile.residual != nullptr) sum += load<V>(tile.residual + place);
    store(tile.out + place, activate(activation, sum, tile.slope));
  }
}

template <class Value>
void finish(const ConvTile<Value> tile, const Value* sums, long pitch, const Value* scales) {
  for (int p = 0; p < pixels; ++p) {
    finish_pixel(tile, tile.activation, p, scales,
                 [&](int v) { return load<Vector<Value, lanes>>(sums + p * pitch + v * lanes); });
  }
}

template <class Value>
VICINO_INLINE void multiply_tile(const ConvTile<Value>& tile, const Value* scales, long first) {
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
    if (tile.depthwise) {
      add([&](int p, int v) { return load<V>(inputs[p] + first + v * lanes); });
      continue;
    }
    for (long c = first; c < first + tile.channels; ++c)
      add([&](int p, int) { return inputs[p][c]; });
  }

  // A shallow layer spends much of its time here, so the cheap activations stay in the registers.
  const auto finish_with = [&](auto activation) __attribute__((always_inline)) {
    VICINO_UNROLL
    for (int p = 0; p < pixels; ++p)
      finish_pixel(tile, activation, p, scales, [&](int v) { return sums[p][v]; });
  };
  using enum kernels::Nonlinearity;
  if (tile.activation == none) return finish_with(none);
  if (tile.activation == relu) return finish_with(relu);

  // Indexing `sums` itself in a loop would keep it out of the registers.
  V spilled[pixels * vectors];
  VICINO_UNROLL
  for (int p = 0; p < pixels; ++p) {
    VICINO_UNROLL
    for (int v = 0; v < vectors; ++v) spilled[p * vectors + v] = sums[p][v];
  }
  finish(tile, reinterpret_cast<const Value*>(spilled), vectors * lanes, scales);
}

template <class Value>
VICINO_INLINE void step_on(ConvTile<Value>& tile) {
  tile.out += pixels * tile.pitch;
  if (tile.residual != nullptr) tile.residual += pixels * tile.pitch;
}

// Two tiles of a narrow panel at once, so that no accumulator is spent on filters that are not
// there.
template <class Value>
VICINO_INLINE void multiply_pair(const ConvTile<Value>& tile, const Value* scales, long first,
                                 long advance) {
  static_assert(vectors == 2);
  using V = Vector<Value, lanes>;
  V sums[2][pixels] = {};
  const Value* weights = tile.weights;
  for (int tap = 0; tap < tile.taps; ++tap) {
    const Value* const* inputs = tile.inputs + tap * pixels;
    for (long c = first; c < first + tile.channels; ++c, weights += vectors * lanes) {
      long next = c + advance;
      asm("" : "+r"(next));  // one more index, and not a second set of pointers
      VICINO_UNROLL
      for (int p = 0; p < pixels; ++p) {
        sums[0][p] += inputs[p][c] * load<V>(weights);
        sums[1][p] += inputs[p][next] * load<V>(weights);
      }
    }
  }
  V spilled[2 * pixels + 1];  // a pixel's unused vector is the next pixel's sum
  VICINO_UNROLL
  for (int p = 0; p < pixels; ++p) {
    spilled[p] = sums[0][p];
    spilled[pixels + p] = sums[1][p];
  }
  spilled[2 * pixels] = V{};
  ConvTile<Value> second = tile;
  step_on(second);
  finish(tile, reinterpret_cast<const Value*>(spilled), lanes, scales);
  finish(second, reinterpret_cast<const Value*>(spilled + pixels), lanes, scales);
}

template <class Value>
[[gnu::noinline]] void multiply_scaled(const ConvTile<Value>& first, const Value* scales,
                                       TileRun run) {
  ConvTile<Value> tile = first;  // which the stores cannot alias
  int done = 0;
  for (; run.is_narrow && !tile.depthwise && done + 2 <= run.tiles; done += 2) {
    multiply_pair(tile, scales, tile.first_channel + done * run.advance, run.advance);
    step_on(tile);
    step_on(tile);
  }
  for (; done < run.tiles; ++done, step_on(tile))
    multiply_tile(tile, scales, tile.first_channel + done * run.advance);
}

template <class Value>
void multiply(const ConvTile<Value>& tile) {
  multiply_scaled<Value>(tile, nullptr, {});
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
      VICINO_UNROLL
      for (int i = 0; i < count * filters; ++i)
        sums[i] += load<Floats>(input(i) + k) * load<Floats>(work.weights[i % filters] + k);
    }
    VICINO_UNROLL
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
extern const ProductLoops product_loops{&conv_loops,  multiply_scaled<float>, finish<float>,
                                        dot_products, softmax_step,           softmax_slopes};
}  // namespace VICINO_LEVEL

}  // namespace vicino::cpu
