// The inner loops of depthwise convolutions, which may fuse multiplies and adds.
#include "cpu/product_loops.hpp"
#include "cpu/vectors/epilogue.hpp"

namespace vicino::cpu {
namespace {

using namespace kernels;

constexpr int lanes = vector_bytes / 4;
constexpr int most_pixels = vector_registers == 32 ? 14 : 7;  // of a tile

// One vector of channels of up to `most_pixels`. With `across` above 1, each input is loaded once
// for all the pixels that read it with so many adjacent taps.
template <class Value, int across, int stride>
void multiply_tile(const DepthwiseLine<Value>& line, int first_pixel, int pixels, int channel,
                   int channels) {
  using V = Vector<Value, lanes>;
  const Axis axis = line.axis;
  const i64 left = line.left + i64{first_pixel} * axis.stride;
  const i64 hop = line.column_step * (across == 1 ? axis.stride : 1);
  // A column in the padding, or one that only pixels past the last would read, is skipped.
  const u64 end = line.column_step * clamp<i64>(left + axis.span(pixels), 0, line.width);
  const bool all_inside =
      left >= 0 && pixels == most_pixels && left + axis.span(pixels) <= line.width;
  V sums[most_pixels][1] = {};
  const Value* weights = line.weights + channel;
  for (int y = 0; y < line.rows; ++y) {
    const Value* row = line.input + y * line.row_step + channel;
    for (int tap = 0; tap < axis.taps; tap += across) {
      V factors[across];
      VICINO_UNROLL
      for (int x = 0; x < across; ++x, weights += line.tap_step) factors[x] = load<V>(weights);
      const auto add = [&](bool checks) __attribute__((always_inline)) {
        i64 offset = (left + i64{tap} * axis.dilation) * line.column_step;
#pragma GCC unroll 64
        for (int column = 0; column < (most_pixels - 1) * stride + across;
             ++column, advance(offset, hop)) {
          if (checks && static_cast<u64>(offset) >= end) [[unlikely]]
            continue;
          const V input = load<V>(row + offset);
          VICINO_UNROLL
          for (int x = 0; x < across; ++x) {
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

template <class Value, int across, int stride>
[[gnu::noinline, gnu::flatten]] void multiply_tiles(const DepthwiseLine<Value>& given) {
  const DepthwiseLine<Value> line = given;  // which the stores cannot alias
  // Full tiles need fewest checks, but a short line gains more from tiles of one size.
  const int step = line.pixels > 3 * most_pixels
                       ? most_pixels
                       : ceil_div(line.pixels, ceil_div(line.pixels, most_pixels));
  // The short vector comes first, so that no load passes a pixel's last channel.
  const int odd_channels = (line.channels - 1) % lanes + 1;
  for (int pixel = 0; pixel < line.pixels; pixel += step) {
    for (int channel = 0, count = odd_channels; channel < line.channels;
         channel += count, count = lanes) {
      multiply_tile<Value, across, stride>(line, pixel, lesser(step, line.pixels - pixel), channel,
                                           count);
    }
  }
}

template <class Value>
void multiply_line(const DepthwiseLine<Value>& line) {
  if constexpr (same<Value, float>) {
    const auto has = [axis = line.axis](int across, int stride) {
      return axis.taps % across == 0 && axis.stride == stride && axis.dilation == 1;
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
