// Operations on one word, for code that the host's threads and a GPU's both run. Each atomic one
// returns what the word held before.
#pragma once

#include "types.hpp"

namespace vicino::kernels {

// Writes `value` only if the word holds `expected`.
VICINO_INLINE u32 replace_word(u32* word, u32 expected, u32 value) {
#ifdef __CUDA_ARCH__
  return atomicCAS(word, expected, value);
#else
  if (const u32 held = __atomic_load_n(word, __ATOMIC_RELAXED); held != expected) return held;
  __atomic_compare_exchange_n(word, &expected, value, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
  return expected;
#endif
}

VICINO_INLINE u32 lower_word(u32* word, u32 value) {
#ifdef __CUDA_ARCH__
  return atomicMin(word, value);
#else
  u32 held = __atomic_load_n(word, __ATOMIC_RELAXED);
  while (held > value && !__atomic_compare_exchange_n(word, &held, value, true, __ATOMIC_RELAXED,
                                                      __ATOMIC_RELAXED)) {
  }
  return held;
#endif
}

VICINO_INLINE u32 flip_bits(u32* word, u32 bits) {
#ifdef __CUDA_ARCH__
  return atomicXor(word, bits);
#else
  return __atomic_fetch_xor(word, bits, __ATOMIC_RELAXED);
#endif
}

VICINO_INLINE int count_bits(u32 word) {
#ifdef __CUDA_ARCH__
  return __popc(word);
#else
  return __builtin_popcount(word);
#endif
}

// The word is not 0.
VICINO_INLINE int lowest_bit(u32 word) {
#ifdef __CUDA_ARCH__
  return __ffs(word) - 1;
#else
  return __builtin_ctz(word);
#endif
}

}  // namespace vicino::kernels
