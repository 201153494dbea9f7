// What the host and the device agree on for verifying a convolution.
#pragma once

#include "conv/params.hpp"

namespace vicino::kernels {

inline constexpr int verify_threads = 256;

struct Differences {
  u64 count;
  u64 first_inverted;  // so that zeroed memory means none
};

// The kernels of verify.cuh each read a part of this.
struct VerifyParams {
  ConvParams conv;
  void* buffer;  // to fill, or to compare
  const void* expected;
  u64 size;  // of the buffer, in elements
  u32 seed;
  bool noise;  // fill with values that use all their bits, rather than with -1, 0 and 1
  Differences* differences;
};

}  // namespace vicino::kernels
