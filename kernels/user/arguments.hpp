// How the host passes arguments to a user's kernel.
#pragma once

#include "tile/tile.hpp"
#include "tile/window.hpp"

namespace vicino::kernels {

inline constexpr int max_arguments = 16;
inline constexpr int max_maps = 6;

// A square filter's geometry.
struct Window {
  int taps;
  int stride = 1;
  int padding = 0;
  int dilation = 1;

  VICINO_INLINE constexpr Axis axis() const { return {taps, stride, dilation}; }

  // Over (N,H,W,C) images that are, with their padding, at least as large as a window.
  VICINO_INLINE constexpr Extent over(const int (&sizes)[4]) const {
    const int rest = 2 * padding - axis().span(1);
    return {.images = sizes[0],
            .height = sizes[1],
            .width = sizes[2],
            .out_height = (sizes[1] + rest) / stride + 1,
            .out_width = (sizes[2] + rest) / stride + 1,
            .pad_top = padding,
            .pad_left = padding};
  }
};

enum class ParameterKind { number, tensor, matrix, windows };

// What a parameter's type asks of its argument.
struct Parameter {
  ParameterKind kind;
  Type type;
  int rank = 0;
  int written = 0;
  int box_rows = 0;  // of its tensor map; 0 if it needs none
  int box_columns = 0;
  Window window{0};
};

struct Argument {
  u64 bits;  // an address, or a number
  int sizes[4];
};

struct KernelArguments {
  TensorMap maps[max_maps];  // of the arguments that need one, in order
  Argument values[max_arguments];
};

}  // namespace vicino::kernels
