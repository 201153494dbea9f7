// Converts several arrays to another type in one launch. blockIdx.y is the array.
#pragma once

#include "attention/block_params.hpp"
#include "ptx/launch.cuh"

namespace vicino::kernels {

template <ConversionTypes types>
VICINO_DEVICE void convert_arrays(const Conversions& params) {
  const Conversion& array = params.all[blockIdx.y];
  for_each_index(array.runs,
                 [&](i64 run) { array.convert<Stored<types.from>, Stored<types.to>>(run); });
}

}  // namespace vicino::kernels
