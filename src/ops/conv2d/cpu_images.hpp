// Copies between images of any strides and the dense buffers that the vector loops use.
#pragma once

#include <algorithm>

#include "conv/params.hpp"
#include "cpu/buffer.hpp"
#include "cpu/parallel.hpp"
#include "cpu/transpose.hpp"
#include "cpu/vector_loops.hpp"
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
  if (strides.channel == 1 || channels == 1) {
    if (pitch == channels && strides.x == channels) {
      for (i64 i = 0; i < pixels * pitch; ++i) visit(buffer[i], image[i]);
      return;
    }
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

// Calls `visit(place in the run, first pixel, pixels)` for each line of `length` pixels that a run
// of the output's pixels touches.
template <class Visit>
void for_each_line(const Extent& extent, int length, Run run, Visit visit) {
  for (int at = run.begin, pixels = 0; at < run.end; at += pixels) {
    pixels = std::min(run.end - at, length - at % length);
    visit(at - run.begin, Pixel::numbered(at, extent.out_height, extent.out_width), pixels);
  }
}

// Replaces `x` by a widened channels-last copy with no gaps, after which come `slack` zeros.
// Returns its memory.
template <class T>
Buffer<Widened<T>> make_channels_last(Image& x, const Extent& extent, int channels, int slack = 0) {
  const i64 size = i64{extent.in_pixels()} * channels;
  Buffer<Widened<T>> copy(size + slack);
  std::fill_n(copy.data() + size, slack, 0);
  const Image from = x;
  x = {copy.data(), Strides::channels_last(channels, extent.height, extent.width)};
  constexpr int piece = 256;  // pixels
  const int length = line_length(from.strides, extent.height, extent.width);
  const int pieces = ceil_div(length, piece);
  const int threads = threads_for(size, 1 << 15);
  parallel_for(extent.in_pixels() / std::max(length, 1) * pieces, threads, [&](int task, int) {
    const int done = task % pieces * piece;
    const int pixels = std::min(piece, length - done);
    const Pixel first = Pixel::numbered(task / pieces * length + done, extent.height, extent.width);
    pair_up(&x.at<Widened<T>>(first, 0), channels, &from.at<T>(first, 0), from.strides, pixels,
            channels, from_image);
  });
  return copy;
}

}  // namespace vicino::cpu
