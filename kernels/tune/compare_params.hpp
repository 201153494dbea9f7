#pragma once

#include "types.hpp"

namespace vicino::kernels {

inline constexpr int verify_threads = 256;
inline constexpr u64 guard_elements = 1 << 16;  // before and after an output

struct Differences {
  u64 count;
  u64 first_inverted;  // so that zeroed memory means none
};

struct CompareParams {
  const void* result;  // both start with a guard
  const void* expected;
  u64 size;  // between the guards
  double relative, absolute;
  Differences* differences;
};

}  // namespace vicino::kernels
