// A warp's tensor-core product: sums (16 x 8) += a (16 x 32 bytes) times b (8 x 32 bytes),
// transposed.
//
// With g = lane / 4 and t = lane % 4, a lane holds word t of these 16-byte halves of rows:
//   a[0]: row g, first     a[2]: row g, second         b0: row g, first
//   a[1]: row g + 8, first a[3]: row g + 8, second     b1: row g, second
// and the sums of columns 2 t and 2 t + 1, in rows g (sums 0, 1) and g + 8 (sums 2, 3).
// Turing's smaller instructions take the same registers, a part at a time.
#pragma once

#include "types.hpp"

namespace vicino::kernels {

// Tensor cores ignore a float32's last 13 bits, which would bias every product towards zero.
VICINO_DEVICE u32 to_tf32(u32 bits) {
#if __CUDA_ARCH__ >= 800
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(bit_cast<float>(bits)));
#endif
  return bits;
}

template <class T>
VICINO_DEVICE void mma(float (&sums)[4], const u32 (&a)[4], u32 b0, u32 b1) {
#if __CUDA_ARCH__ >= 800
#define VICINO_MMA(k, type)                                             \
  asm("mma.sync.aligned.m16n8" k ".row.col.f32." type "." type          \
      ".f32 "                                                           \
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])      \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (same<T, Float16>) {
    VICINO_MMA("k16", "f16");
  } else if constexpr (same<T, BFloat16>) {
    VICINO_MMA("k16", "bf16");
  } else {
    VICINO_MMA("k8", "tf32");
  }
#undef VICINO_MMA
#elif defined(__CUDA_ARCH__)
  static_assert(same<T, Float16>, "Turing's tensor cores have no bfloat16 or TF32");
  VICINO_UNROLL
  for (int half = 0; half < 2; ++half) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
        "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[2 * half]), "r"(a[2 * half + 1]), "r"(half == 0 ? b0 : b1));
  }
#endif
}

template <class T>
VICINO_DEVICE void mma(int (&sums)[4], const u32 (&a)[4], u32 b0, u32 b1) {
#if __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#else
  VICINO_UNROLL
  for (int part = 0; part < 4; ++part) {
    asm("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
        : "+r"(sums[part % 2 * 2]), "+r"(sums[part % 2 * 2 + 1])
        : "r"(a[part]), "r"(part < 2 ? b0 : b1));
  }
#endif
}

}  // namespace vicino::kernels
