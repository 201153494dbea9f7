// Signals between running blocks. One thread speaks for its block: what the block wrote before a
// barrier and that thread's signal is visible to whichever block sees the signal and then has one.
#pragma once

#include "types.hpp"

namespace vicino::kernels {

VICINO_DEVICE void publish(int* flag, int value) {
  asm volatile("st.release.gpu.s32 [%0], %1;" ::"l"(flag), "r"(value) : "memory");
}

// Returns the value that it saw.
VICINO_DEVICE int wait_until_at_least(const int* flag, int least) {
  int value = 0;
  do {
    asm volatile("ld.acquire.gpu.s32 %0, [%1];" : "=r"(value) : "l"(flag) : "memory");
  } while (value < least);
  return value;
}

// Returns how many have arrived, and sees their signals.
VICINO_DEVICE int arrive(int* counter) {
  int before = 0;
  asm volatile("atom.acq_rel.gpu.add.s32 %0, [%1], 1;" : "=r"(before) : "l"(counter) : "memory");
  return before + 1;
}

}  // namespace vicino::kernels
