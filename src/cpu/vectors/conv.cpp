// The convolution's inner loop. Unlike the rest of the library, it may fuse multiplies and adds.
#include "cpu/vectors/vector.hpp"

namespace vicino::cpu {
namespace {

// The tile's sums fill the registers, but for those that hold the operands.
constexpr int lanes = vector_bytes / 4;
constexpr int vectors = 2;
constexpr int pixels = vector_registers == 32 ? 12 : 6;

template <class Value>
void multiply(const ConvTile<Value>& tile) {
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

  const long first = tile.first_channel;
  for (int tap = 0; tap < tile.taps; ++tap) {
    const Value* const* inputs = tile.inputs + tap * pixels;
    if (tile.depthwise) {
      add([&](int p, int v) { return load<V>(inputs[p] + first + v * lanes); });
      continue;
    }
    for (long c = first; c < first + tile.channels; ++c)
      add([&](int p, int) { return inputs[p][c]; });
  }

  Value* out = tile.sums;
  VICINO_UNROLL
  for (int i = 0; i < pixels * vectors; ++i) store(out + i * lanes, sums[i / vectors][i % vectors]);
}

}  // namespace

namespace VICINO_LEVEL {
extern const ConvLoops conv_loops{pixels, vectors* lanes, multiply<float>, multiply<int>};
}

}  // namespace vicino::cpu
