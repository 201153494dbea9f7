// What the host and the device agree on for copying channel-first features into rows.
#pragma once

#include "index/clouds.hpp"

namespace vicino::kernels {

inline constexpr int transpose_threads = 256;
inline constexpr int transposed_rows = 128;  // a block

struct TransposeConfig {
  Type type;
  int width;  // channels a block; at most 32
  VICINO_FIELDS(TransposeConfig, type, width)
};

struct TransposeParams {
  Batch batch;
  Rows from;
  int channels;
  void* to;
};

}  // namespace vicino::kernels
