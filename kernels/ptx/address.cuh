// Address arithmetic that the compiler would otherwise spread over several instructions.
#pragma once

#include "types.hpp"

namespace vicino::kernels {

// `base + index * stride` in global memory, as one multiply-add.
template <int stride, class T>
VICINO_DEVICE const T* global_row(const T* base, int index) {
  const T* row;
  asm("mad.wide.s32 %0, %1, %2, %3;"
      : "=l"(row)
      : "r"(index), "n"(stride * static_cast<int>(sizeof(T))), "l"(base));
  __builtin_assume(__isGlobal(row));
  return row;
}

// The same for a stride in bytes that is known only at run time.
VICINO_DEVICE const void* global_row(const void* base, u32 index, u32 stride) {
  const void* row;
  asm("mad.wide.u32 %0, %1, %2, %3;" : "=l"(row) : "r"(index), "r"(stride), "l"(base));
  __builtin_assume(__isGlobal(row));
  return row;
}

// A pointer to shared memory that is the same in all lanes, as a value that the compiler keeps in
// a register. Left alone, it rebuilds the address from a special register at every use.
template <class T>
VICINO_DEVICE T* pinned_shared(T* pointer) {
  const auto address = static_cast<u32>(__cvta_generic_to_shared(pointer));
  return static_cast<T*>(__cvta_shared_to_generic(__shfl_sync(0xffffffff, address, 0)));
}

// To global memory, in one instruction whatever the compiler knows of the address.
VICINO_DEVICE void store_chunk(uint4* to, uint4 chunk) {
  asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(to), "r"(chunk.x), "r"(chunk.y),
               "r"(chunk.z), "r"(chunk.w)
               : "memory");
}

VICINO_DEVICE void prefetch_to_l1(const void* address) {
  asm volatile("prefetch.global.L1 [%0];" ::"l"(address));
}

}  // namespace vicino::kernels
