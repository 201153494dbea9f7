// Programmatic dependent launch: from Hopper on, a kernel's start-up overlaps its predecessor.
#pragma once

#include "types.hpp"

namespace vicino::kernels {

// Waits until earlier work in the stream is complete and visible, then lets the next kernel start
// up. Every kernel calls this before it touches global memory.
VICINO_DEVICE void follow_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// The same for a short kernel, whose parameters are meanwhile brought into the cache.
template <class Params>
VICINO_DEVICE void follow_previous_kernel([[maybe_unused]] const Params& params) {
#if __CUDA_ARCH__ >= 900
  u32 sum = 0;
  VICINO_UNROLL
  for (u32 i = 0; i < sizeof(Params) / 4; i += 16) sum += reinterpret_cast<const u32*>(&params)[i];
  if (sum == 0x9e3779b1) asm volatile("nanosleep.u32 1;");  // a harmless use, which keeps the loads
#endif
  follow_previous_kernel();
}

// For a kernel that can do its work `beside` the one before, because neither writes what the other
// touches. That one must be of the same call: it has waited, so all earlier work is complete. This
// one waits as it ends instead, and so is complete only when that one is.
class BesidePreviousKernel {
 public:
  template <class... Params>
  VICINO_DEVICE explicit BesidePreviousKernel(bool beside, const Params&... to_cache) {
    if (!beside) {
      follow_previous_kernel(to_cache...);
      return;
    }
#if __CUDA_ARCH__ >= 900
    asm volatile("fence.acq_rel.gpu; griddepcontrol.launch_dependents;" ::: "memory");
#endif
  }
  BesidePreviousKernel(const BesidePreviousKernel&) = delete;

  VICINO_DEVICE ~BesidePreviousKernel() { wait(); }

  // Afterwards it may read what that kernel wrote.
  VICINO_DEVICE void wait() const {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
  }
};

// The same as follow_previous_kernel, and then the grid's threads share the numbers under `count`.
template <class Visit>
VICINO_DEVICE void for_each_index(i64 count, Visit visit) {
  follow_previous_kernel();
  for (i64 i = i64{blockIdx.x} * blockDim.x + threadIdx.x; i < count;
       i += i64{gridDim.x} * blockDim.x) {
    visit(i);
  }
}

}  // namespace vicino::kernels
