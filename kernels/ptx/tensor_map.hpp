// What the tensor memory accelerator (TMA) is told about a four-axis tensor.
#pragma once

#include "types.hpp"

namespace vicino::kernels {

// The driver's encoding of a MapSpec.
struct alignas(128) TensorMap {
  u64 words[16];
};

// Axes run from the innermost. Boxes land as swizzled rows of 32, 64 or 128 bytes, with zeros
// outside the tensor.
struct MapSpec {
  void* data;
  u64 sizes[4];
  u64 byte_strides[3];  // of the outer axes
  u32 box[4];
  u32 steps[4] = {1, 1, 1, 1};
  bool tf32 = false;  // the elements are float32, and are rounded on the way; otherwise 16-bit

  // In im2col mode a box is box[1] consecutive window positions. They range, in x and y, from
  // `lower` to the last pixel plus `upper`.
  bool im2col = false;
  int lower[2] = {};
  int upper[2] = {};
};

}  // namespace vicino::kernels
