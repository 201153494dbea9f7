// What the tensor memory accelerator (TMA) is told about a four-axis tensor.
#pragma once

#include "types.hpp"

namespace vicino::kernels {

// The driver's encoding of a MapSpec.
struct alignas(128) TensorMap {
  u64 words[16];
};

// Elements of 8, 16 or 32 bits, or float32 that is rounded to TF32 on the way.
enum class MapElement { byte, half, word, tf32 };

VICINO_INLINE constexpr int size_of(MapElement element) {
  return element >= MapElement::word ? 4 : 1 + static_cast<int>(element);
}

// Axes run from the innermost. Boxes land as swizzled rows of 32, 64 or 128 bytes, with zeros
// outside the tensor.
struct MapSpec {
  void* data;
  u64 sizes[4];
  u64 byte_strides[3];  // of the outer axes
  u32 box[4];
  u32 steps[4] = {1, 1, 1, 1};
  MapElement element = MapElement::half;

  // In im2col mode a box is box[1] consecutive window positions. They range, in x and y, from
  // `lower` to the last pixel plus `upper`.
  bool im2col = false;
  int lower[2] = {};
  int upper[2] = {};
};

}  // namespace vicino::kernels
