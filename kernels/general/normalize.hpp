// What the host and the device agree on for softmax and layer normalization.
#pragma once

#include "general/codes.hpp"
#include "general/walk.hpp"

namespace vicino::kernels {

VICINO_ENUM(Normalization, softmax, log_softmax, layer_norm);

struct NormalizeConfig {
  Normalization kind;
  Type type, out;
  bool has_weight, has_bias;
  Type weight, bias;
  int width;     // adjacent elements in one load
  bool strided;  // the elements of some row are not adjacent
  int lanes;     // threads that share a row: part of a warp, or a whole block
  int loads;     // of a thread
  bool streams;  // those do not hold the row, so each pass reads it again
  VICINO_FIELDS(NormalizeConfig, kind, type, out, has_weight, has_bias, weight, bias, width,
                strided, lanes, loads, streams)

  // Wide loads take too many registers for the largest blocks.
  VICINO_INLINE constexpr int most_threads() const {
    if (lanes > 32) return lanes;
    return width * loads > 8 ? 256 : 512;
  }
};

VICINO_INLINE constexpr Type normalized_in(Type x, Type out) {
  return x == Type::float64 || out == Type::float64 ? Type::float64 : Type::float32;
}

struct NormalizeParams {
  // Its stride is along the row.
  struct Operand {
    void* data;
    int stride;
  };

  Operand x, out, weight, bias;
  u32 rows, length;
  double share;  // 1 / length
  double epsilon;
  Walk<2> walk;  // over the rows of x and of the output
};

// The second norm reads the first's output, to which a residual has been added.
struct ResidualNormConfig {
  NormalizeConfig first, second;
  VICINO_FIELDS(ResidualNormConfig, first, second)
};

struct ResidualNormParams {
  NormalizeParams first, second;
  const void* residual;  // laid out as the first's output
};

}  // namespace vicino::kernels
