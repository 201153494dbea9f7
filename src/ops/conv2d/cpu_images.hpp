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

// Pairs the elements of some pixels in one row with those of a dense buffer, whose pixels are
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
    if (strides.x == 1 && same<const Visit, decltype(to_image)>) {
      return transpose(buffer, pitch, pixels, channels,
                       [=](int c) { return image + c * strides.channel; });
    }
    if (strides.x == 1) {
      constexpr int line = 16;  // channels, so that few streams are read at once
      for (int c = 0; c < channels; c += line) {
        transpose(image + c * strides.channel, strides.channel, std::min(line, channels - c),
                  pixels, [=](int x) { return buffer + x * pitch + c; });
      }
      return;
    }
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
  const int rows = extent.images * extent.height;
  parallel_for(rows, threads_for(i64{extent.in_pixels()} * padded, 1 << 15), [&](int row, int) {
    const Pixel first{row / extent.height, row % extent.height, 0};
    Value* to = &x.at<Value>(first, 0);
    if (padded > channels) std::fill_n(to, i64{extent.width} * padded, 0);
    pair_up(to, padded, &from.at<T>(first, 0), from.strides, extent.width, channels, from_image);
  });
  return copy;
}

}  // namespace vicino::cpu
