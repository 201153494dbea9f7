// Copies between images of any strides and the dense buffers that the vector loops use.
#pragma once

#include <algorithm>

#include "conv/params.hpp"
#include "cpu/buffer.hpp"
#include "cpu/parallel.hpp"
#include "cpu/transpose.hpp"
#include "ptx/convert.hpp"

namespace vicino::cpu {

using namespace kernels;

inline constexpr auto from_image = [](auto& value, auto stored) { value = widen(stored); };
inline constexpr auto to_image = []<class T>(auto value, T& stored) { stored = narrow<T>(value); };

// How many pixels follow each other at one stride: a row's, or if rows have no gaps, an image's.
inline int line_length(const Strides& strides, int height, int width) {
  return strides.y == width * strides.x ? height * width : width;
}

// Pairs the elements of some pixels in one line with those of a dense buffer, whose pixels are
// `pitch` apart. It calls `visit(buffer's, image's)`, one of the two above, in an order that suits
// the image's strides.
template <class Value, class T, class Visit>
void pair_up(Value* buffer, i64 pitch, T* image, Strides strides, int pixels, int channels,
             Visit visit) {
  if (strides.channel == 1) {
    for (int x = 0; x < pixels; ++x) {
      for (int c = 0; c < channels; ++c) visit(buffer[x * pitch + c], image[x * strides.x + c]);
    }
    return;
  }
  if constexpr (same<T, float>) {
    if (strides.x == 1 && same<const Visit, decltype(to_image)>)
      return transpose(buffer, pitch, pixels, channels, image, strides.channel);
    if (strides.x == 1) return transpose(image, strides.channel, channels, pixels, buffer, pitch);
  }
  constexpr int step = 32;
  for (int first = 0; first < pixels; first += step) {
    const int end = std::min(pixels, first + step);
    for (int c = 0; c < channels; ++c) {
      for (int x = first; x < end; ++x)
        visit(buffer[x * pitch + c], image[x * strides.x + c * strides.channel]);
    }
  }
}

// Replaces `x` by a widened channels-last copy, whose pixels are padded with zeros to `padded`
// channels. Returns its memory.
template <class T>
Buffer<Widened<T>> make_channels_last(Image& x, const Extent& extent, int channels, int padded) {
  using Value = Widened<T>;
  Buffer<Value> copy(i64{extent.in_pixels()} * padded);
  const Image from = x;
  x = {copy.data(), Strides::channels_last(padded, extent.height, extent.width)};
  constexpr int piece = 256;  // pixels
  const int length = line_length(from.strides, extent.height, extent.width);
  const int pieces = ceil_div(length, piece);
  const int threads = threads_for(i64{extent.in_pixels()} * padded, 1 << 15);
  parallel_for(extent.in_pixels() / std::max(length, 1) * pieces, threads, [&](int task, int) {
    const int done = task % pieces * piece;
    const int pixels = std::min(piece, length - done);
    const Pixel first = Pixel::numbered(task / pieces * length + done, extent.height, extent.width);
    Value* to = &x.at<Value>(first, 0);
    if (padded > channels) std::fill_n(to, i64{pixels} * padded, 0);
    pair_up(to, padded, &from.at<T>(first, 0), from.strides, pixels, channels, from_image);
  });
  return copy;
}

}  // namespace vicino::cpu
