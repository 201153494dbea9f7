// The inner loops of depthwise convolutions, which may fuse multiplies and adds.
#include "cpu/product_loops.hpp"
#include "cpu/vectors/epilogue.hpp"

namespace vicino::cpu {
namespace {

using namespace kernels;

constexpr int lanes = vector_bytes / 4;
constexpr int most_pixels = vector_registers == 32 ? 14 : 7;  // of a tile

// Computes one vector of channels for each of up to `most_pixels` pixels. The weights of
// `held_taps` adjacent taps stay in registers, so an input is loaded once for all of those taps.
template <class Value, int held_taps, int stride>
void multiply_tile(const DepthwiseLine<Value>& line, int first_pixel, int pixels, int channel,
                   int channels) {
  using V = Vector<Value, lanes>;
  const Axis axis = line.axis;
  const i64 left = line.left + i64{first_pixel} * axis.stride;
  const i64 hop = line.column_step * (held_taps == 1 ? axis.stride : 1);
  // A column in the padding, or one that only pixels past the last would read, is skipped.
  const u64 end = line.column_step * clamp<i64>(left + axis.span(pixels), 0, line.width);
  const bool all_inside =
      left >= 0 && pixels == most_pixels && left + axis.span(pixels) <= line.width;
  V sums[most_pixels][1] = {};
  const Value* weights = line.weights + channel;
  for (int y = 0; y < line.rows; ++y) {
    const Value* row = line.input + y * line.row_step + channel;
    for (int tap = 0; tap < axis.taps; tap += held_taps) {
      V factors[held_taps];
      VICINO_UNROLL
      for (int x = 0; x < held_taps; ++x, weights += line.tap_step) factors[x] = load<V>(weights);
      const auto add = [&](bool checks) __attribute__((always_inline)) {
        i64 offset = (left + i64{tap} * axis.dilation) * line.column_step;
#pragma GCC unroll 64
        for (int column = 0; column < (most_pixels - 1) * stride + held_taps;
             ++column, add_in_register(offset, hop)) {
          if (checks && static_cast<u64>(offset) >= end) [[unlikely]]
            continue;
          const V input = load<V>(row + offset);
          VICINO_UNROLL
          for (int x = 0; x < held_taps; ++x) {
            const int p = (column - x) / stride;
            if (p >= 0 && p < most_pixels && p * stride + x == column)
              sums[p][0] += input * factors[x];
          }
        }
      };
      all_inside ? add(false) : add(true);
    }
  }
  finish_sums<1>(line.to.from(first_pixel, channel), sums, pixels, channels);
}

template <class Value, int held_taps, int stride>
[[gnu::noinline, gnu::flatten]] void multiply_tiles(const DepthwiseLine<Value>& given) {
  const DepthwiseLine<Value> line = given;  // which the stores cannot alias
  // Full tiles need fewest checks, but a short line gains more from tiles of one size.
  const int step = line.pixels > 3 * most_pixels
                       ? most_pixels
                       : ceil_div(line.pixels, ceil_div(line.pixels, most_pixels));
  // The partial vector comes first, so that no load passes a pixel's last channel.
  const int leading_channels = (line.channels - 1) % lanes + 1;
  for (int pixel = 0; pixel < line.pixels; pixel += step) {
    for (int channel = 0, count = leading_channels; channel < line.channels;
         channel += count, count = lanes) {
      multiply_tile<Value, held_taps, stride>(line, pixel, lesser(step, line.pixels - pixel),
                                              channel, count);
    }
  }
}

template <class Value>
void multiply_line(const DepthwiseLine<Value>& line) {
  if constexpr (same<Value, float>) {
    const auto has = [axis = line.axis](int held_taps, int stride) {
      return axis.taps % held_taps == 0 && axis.stride == stride && axis.dilation == 1;
    };
    if (has(7, 1)) return multiply_tiles<float, 7, 1>(line);
    if (has(5, 1)) return multiply_tiles<float, 5, 1>(line);
    if (has(3, 1)) return multiply_tiles<float, 3, 1>(line);
    if (has(5, 2)) return multiply_tiles<float, 5, 2>(line);
    if (has(3, 2)) return multiply_tiles<float, 3, 2>(line);
  }
  multiply_tiles<Value, 1, 1>(line);
}

}  // namespace

namespace VICINO_LEVEL {
extern const DepthwiseLoops depthwise_loops{lanes, multiply_line<float>, multiply_line<int>};
}

}  // namespace vicino::cpu
