// Signals between running blocks. One thread speaks for its block: what the block wrote before a
// barrier and that thread's signal is visible to whichever block observes it and then has one.
#pragma once

#include "types.hpp"

namespace vicino::kernels {

VICINO_DEVICE void publish(int* flag, int value) {
  asm volatile("st.release.gpu.s32 [%0], %1;" ::"l"(flag), "r"(value) : "memory");
}

VICINO_DEVICE void add_and_signal(int* counter, int value) {
  asm volatile("red.release.gpu.add.s32 [%0], %1;" ::"l"(counter), "r"(value) : "memory");
}

VICINO_DEVICE int observe(const int* flag) {
  int value = 0;
  asm volatile("ld.acquire.gpu.s32 %0, [%1];" : "=r"(value) : "l"(flag) : "memory");
  return value;
}

// A word that is its own message. It orders nothing else, and so needs no fence.
VICINO_DEVICE void post(u64* word, u64 value) {
  asm volatile("st.relaxed.gpu.u64 [%0], %1;" ::"l"(word), "l"(value) : "memory");
}

VICINO_DEVICE u64 peek(const u64* word) {
  u64 value = 0;
  asm volatile("ld.relaxed.gpu.u64 %0, [%1];" : "=l"(value) : "l"(word) : "memory");
  return value;
}

}  // namespace vicino::kernels
