// Atomic addition to global memory, for single values and aligned packs, on every architecture.
// Each element of a pack is added atomically; the pack as a whole may not be.
#pragma once

#include "ptx/convert.hpp"

namespace vicino::kernels {

// Replaces `*address` by `change(*address)`, by compare-and-swap on a `Word` of the same size.
template <class Word, class T, class Change>
VICINO_DEVICE void atomic_update(T* address, Change change) {
  auto* word = reinterpret_cast<Word*>(address);
  Word seen = *const_cast<volatile Word*>(word);
  for (Word expected = ~seen; seen != expected;) {
    expected = seen;
    seen = atomicCAS(word, expected, bit_cast<Word>(change(bit_cast<T>(expected))));
  }
}

VICINO_DEVICE void atomic_add(float* address, float value) { atomicAdd(address, value); }

VICINO_DEVICE void atomic_add(Pack<float, 2>* address, Pack<float, 2> value) {
#if __CUDA_ARCH__ >= 900
  asm volatile("red.global.add.v2.f32 [%0], {%1, %2};" ::"l"(__cvta_generic_to_global(address)),
               "f"(value.at[0]), "f"(value.at[1])
               : "memory");
#else
  atomicAdd(&address->at[0], value.at[0]);
  atomicAdd(&address->at[1], value.at[1]);
#endif
}

VICINO_DEVICE void atomic_add(Pack<float, 4>* address, Pack<float, 4> value) {
#if __CUDA_ARCH__ >= 900
  asm volatile(
      "red.global.add.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(__cvta_generic_to_global(address)),
      "f"(value.at[0]), "f"(value.at[1]), "f"(value.at[2]), "f"(value.at[3])
      : "memory");
#else
  VICINO_UNROLL
  for (int i = 0; i < 4; ++i) atomicAdd(&address->at[i], value.at[i]);
#endif
}

VICINO_DEVICE void atomic_add(Float16* address, Float16 value) {
  asm volatile("red.add.noftz.f16 [%0], %1;" ::"l"(address), "h"(value.bits) : "memory");
}

VICINO_DEVICE void atomic_add(Pack<Float16, 2>* address, Pack<Float16, 2> value) {
  asm volatile("red.add.noftz.f16x2 [%0], %1;" ::"l"(address), "r"(bit_cast<u32>(value))
               : "memory");
}

VICINO_DEVICE void atomic_add(BFloat16* address, BFloat16 value) {
#if __CUDA_ARCH__ >= 900
  asm volatile("red.add.noftz.bf16 [%0], %1;" ::"l"(address), "h"(value.bits) : "memory");
#else
  atomic_update<u16>(address,
                     [=](BFloat16 old) { return narrow<BFloat16>(widen(old) + widen(value)); });
#endif
}

VICINO_DEVICE void atomic_add(Pack<BFloat16, 2>* address, Pack<BFloat16, 2> value) {
#if __CUDA_ARCH__ >= 900
  asm volatile("red.add.noftz.bf16x2 [%0], %1;" ::"l"(address), "r"(bit_cast<u32>(value))
               : "memory");
#else
  atomic_update<u32>(address, [=](Pack<BFloat16, 2> old) {
    return narrow_pair<BFloat16>(widen(old.at[0]) + widen(value.at[0]),
                                 widen(old.at[1]) + widen(value.at[1]));
  });
#endif
}

}  // namespace vicino::kernels
