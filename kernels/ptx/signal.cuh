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

// Several such words. Each comes whole, but they need not come together.
template <int count>
VICINO_DEVICE void post(Pack<u64, count>& to, const Pack<u64, count>& words) {
  if constexpr (count == 1) post(to.at, words.at[0]);
  VICINO_UNROLL
  for (int i = 0; i + 1 < count; i += 2) {
    asm volatile("st.relaxed.gpu.v2.u64 [%0], {%1, %2};" ::"l"(to.at + i), "l"(words.at[i]),
                 "l"(words.at[i + 1])
                 : "memory");
  }
}

template <int count>
VICINO_DEVICE Pack<u64, count> peek(const Pack<u64, count>& from) {
  Pack<u64, count> words;
  if constexpr (count == 1) words.at[0] = peek(from.at);
  VICINO_UNROLL
  for (int i = 0; i + 1 < count; i += 2) {
    asm volatile("ld.relaxed.gpu.v2.u64 {%0, %1}, [%2];"
                 : "=l"(words.at[i]), "=l"(words.at[i + 1])
                 : "l"(from.at + i)
                 : "memory");
  }
  return words;
}

}  // namespace vicino::kernels
