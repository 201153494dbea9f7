// Shared memory by its own 32-bit addresses, and copies into it.
#pragma once

#include "types.hpp"

namespace vicino::kernels {

// The block's dynamic shared memory.
VICINO_DEVICE u32 dynamic_shared() {
  extern __shared__ __align__(1024) char memory[];
  return static_cast<u32>(__cvta_generic_to_shared(memory));
}

template <class T>
VICINO_DEVICE T& shared_at(u32 address) {
  return *static_cast<T*>(__cvta_shared_to_generic(address));
}

// Four 8x8 matrices of 16-bit elements. Lane 8 i + r gives the address of row r of matrix i, and
// lane l receives, of each matrix, word l % 4 of row l / 4.
VICINO_DEVICE void load_matrices(u32 (&words)[4], u32 address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(address)
               : "memory");
}

// The same, with each matrix transposed on the way.
VICINO_DEVICE void load_transposed(u32 (&words)[4], u32 address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(address)
               : "memory");
}

// Its reverse. From Hopper on.
template <class Word>
VICINO_DEVICE void store_transposed(u32 address, const Word (&words)[4]) {
  asm volatile(
      "stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address),
      "r"(bit_cast<u32>(words[0])), "r"(bit_cast<u32>(words[1])), "r"(bit_cast<u32>(words[2])),
      "r"(bit_cast<u32>(words[3]))
      : "memory");
}

// A copy of 16 bytes from global memory, or of zeros, that other work can overlap. From Ampere on
// it is asynchronous. On Turing it waits in registers between `start` and `finish`.
class ChunkCopy {
 public:
  VICINO_DEVICE void start(u32 to, const void* from, bool exists) {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
                 "r"(exists ? 16 : 0)
                 : "memory");
#else
    held_ = exists ? *static_cast<const uint4*>(from) : uint4{};
#endif
  }

  VICINO_DEVICE void finish([[maybe_unused]] u32 to) const {
#if __CUDA_ARCH__ < 800
    shared_at<uint4>(to) = held_;
#endif
  }

  // Closes a group of finished copies.
  VICINO_DEVICE static void commit() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.commit_group;" ::: "memory");
#endif
  }

  // Waits until at most `groups` of this thread's groups are under way.
  template <int groups>
  VICINO_DEVICE static void wait() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_group %0;" ::"n"(groups) : "memory");
#endif
  }

 private:
  uint4 held_;
};

// One that nothing overlaps on Turing.
VICINO_DEVICE void copy_chunk(u32 to, const void* from, bool exists = true) {
  ChunkCopy copy;
  copy.start(to, from, exists);
  copy.finish(to);
}

}  // namespace vicino::kernels
