// Barriers for part of a block. All but `sync_team` are from Hopper on.
#pragma once

#include "types.hpp"

namespace vicino::kernels {

// An mbarrier in shared memory. A phase ends once all arrivals, and all expected bytes, are in.
struct Barrier {
  u32 address;

  VICINO_DEVICE void init(int arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals)
                 : "memory");
  }

  VICINO_DEVICE void invalidate() const {
    asm volatile("mbarrier.inval.shared::cta.b64 [%0];" ::"r"(address) : "memory");
  }

  VICINO_DEVICE void arrive() const {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory");
  }

  // Once this thread's copies so far have landed.
  VICINO_DEVICE void arrive_after_copies() const {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(address) : "memory");
  }

  VICINO_DEVICE void arrive_expecting(int bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes)
                 : "memory");
  }

  // Returns once the current phase has another parity than `parity`.
  VICINO_DEVICE void wait(u32 parity) const {
    asm volatile(
        "{ .reg .pred done;\n"
        "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
        "@!done bra again; }" ::"r"(address),
        "r"(parity)
        : "memory");
  }
};

// For one of a block's equal teams of whole warps. There may be 15.
template <int threads>
VICINO_DEVICE void sync_team(int team) {
  asm volatile("bar.sync %0, %1;" ::"r"(team + 1), "n"(threads) : "memory");
}

VICINO_DEVICE void sync_warp_group(int group) { sync_team<128>(group); }

// True in one lane of a converged warp. The compiler then knows that only one takes the branch.
VICINO_DEVICE bool elect_lane() {
  u32 elected = 0;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.b32 %0, 1, 0, p; }"
               : "=r"(elected));
  return elected != 0;
}

}  // namespace vicino::kernels
