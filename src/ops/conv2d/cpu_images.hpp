// Copies between images of any strides and the dense buffers that the vector loops use.
#pragma once

#include <algorithm>

#include "conv/params.hpp"
#include "cpu/buffer.hpp"
#include "cpu/parallel.hpp"
#include "ptx/convert.hpp"

namespace vicino::cpu {

using namespace kernels;

// row_of(column)[row] = from[row * pitch + column], in blocks of 4 x 4.
template <class RowOf>
void transpose(const float* from, i64 pitch, int rows, int columns, RowOf row_of) {
  using Four = float __attribute__((vector_size(16)));
  int column = 0;
  for (; column + 4 <= columns; column += 4) {
    float* to[4] = {row_of(column), row_of(column + 1), row_of(column + 2), row_of(column + 3)};
    int row = 0;
    for (; row + 4 <= rows; row += 4) {
      Four in[4];
      for (int i = 0; i < 4; ++i) memcpy(&in[i], from + (row + i) * pitch + column, sizeof(Four));
      const auto low = [](Four a, Four b) { return Four{a[0], b[0], a[1], b[1]}; };
      const auto high = [](Four a, Four b) { return Four{a[2], b[2], a[3], b[3]}; };
      const Four mixed[4] = {low(in[0], in[2]), low(in[1], in[3]), high(in[0], in[2]),
                             high(in[1], in[3])};
      const Four out[4] = {low(mixed[0], mixed[1]), high(mixed[0], mixed[1]),
                           low(mixed[2], mixed[3]), high(mixed[2], mixed[3])};
      for (int i = 0; i < 4; ++i) memcpy(to[i] + row, &out[i], sizeof(Four));
    }
    for (; row < rows; ++row) {
      for (int i = 0; i < 4; ++i) to[i][row] = from[row * pitch + column + i];
    }
  }
  for (; column < columns; ++column) {
    for (int row = 0; row < rows; ++row) row_of(column)[row] = from[row * pitch + column];
  }
}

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
