// A square root for bounds, which host and device share.
#pragma once

#include "types.hpp"

namespace vicino::kernels {

// Within a millionth, for 0 or a normal number. A GPU's exact root has a branch, which no load
// can be moved across.
VICINO_INLINE float rough_root(float value) {
#ifdef __CUDA_ARCH__
  asm("sqrt.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
#else
  return sqrtf(value);
#endif
}

}  // namespace vicino::kernels
