// The split of tf32x3.cuh. A value's low part is the value less its high part, which is exact.
#pragma once

#include "types.hpp"

namespace vicino::kernels {

// The nearest TF32. It adds half a step, and cuts. Towards zero, no finite value becomes infinite.
VICINO_DEVICE float high_part(float value) {
  const auto power_of_two = bit_cast<float>(bit_cast<u32>(value) & 0xff800000);
  return bit_cast<float>(bit_cast<u32>(__fmaf_rz(power_of_two, 0x1p-11F, value)) & 0xffffe000);
}

VICINO_DEVICE void store_parts(Pack<float, 4> values, Pack<float, 4>& high, Pack<float, 4>& low) {
  Pack<float, 4> rounded;
  VICINO_UNROLL
  for (int i = 0; i < 4; ++i) values.at[i] -= rounded.at[i] = high_part(values.at[i]);
  high = rounded;
  low = values;
}

}  // namespace vicino::kernels
