// From a MapSpec to a TensorMap, for the library and for exported source. Host code only.
#pragma once

#include <cuda.h>

#include "ptx/tensor_map.hpp"

namespace vicino::kernels {

struct MapEncoder {
  decltype(cuTensorMapEncodeTiled)* tiled;
  decltype(cuTensorMapEncodeIm2col)* im2col;
  int driver_version;

  CUresult encode(TensorMap& map, const MapSpec& spec) const {
    auto* out = reinterpret_cast<CUtensorMap*>(&map);
    const auto* sizes = reinterpret_cast<const cuuint64_t*>(spec.sizes);
    const auto* strides = reinterpret_cast<const cuuint64_t*>(spec.byte_strides);
    const u64 element = size_of(spec.element);
    constexpr CUtensorMapDataType types[] = {
        CU_TENSOR_MAP_DATA_TYPE_UINT8, CU_TENSOR_MAP_DATA_TYPE_UINT16,
        CU_TENSOR_MAP_DATA_TYPE_UINT32, CU_TENSOR_MAP_DATA_TYPE_TFLOAT32};
    const CUtensorMapDataType type = types[static_cast<int>(spec.element)];
    constexpr auto plain = CU_TENSOR_MAP_INTERLEAVE_NONE;
    auto swizzle = CU_TENSOR_MAP_SWIZZLE_128B;
    if (const u64 row = spec.box[0] * element; row < 128)
      swizzle = row == 64 ? CU_TENSOR_MAP_SWIZZLE_64B : CU_TENSOR_MAP_SWIZZLE_32B;
    constexpr auto promotion = CU_TENSOR_MAP_L2_PROMOTION_L2_128B;
    constexpr auto zeros = CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE;
    const CUresult result =
        spec.im2col ? im2col(out, type, 4, spec.data, sizes, strides, spec.lower, spec.upper,
                             spec.box[0], spec.box[1], spec.steps, plain, swizzle, promotion, zeros)
                    : tiled(out, type, 4, spec.data, sizes, strides, spec.box, spec.steps, plain,
                            swizzle, promotion, zeros);

    // Drivers up to CUDA 13.1 can set a bit that is wrong for tensors under 128 KiB.
    u64 bytes = element * spec.sizes[0];
    for (int axis = 0; axis < 3; ++axis)
      bytes += (spec.sizes[axis + 1] - 1) * spec.byte_strides[axis];
    if (driver_version <= 13010 && bytes < 128 * 1024) map.words[1] &= ~(u64{1} << 21);
    return result;
  }
};

}  // namespace vicino::kernels
