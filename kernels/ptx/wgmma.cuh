// Hopper's asynchronous tensor-core product, by four warps together (sm_90a only):
// sums (64 x n) += a (64 x 16) times b (n x 16) transposed, with a and b in shared memory.
//
// Warp w holds rows 16 w to 16 w + 15. Each four of its sums are an mma's, eight columns further
// on.
#pragma once

#include "types.hpp"

namespace vicino::kernels {

inline constexpr int max_wgmma_sums = 128;

// Describes rows of 128 bytes in the 128-byte swizzle, which come in groups of eight. The swizzle
// follows the address alone, so `address` may be any row of a 1024-byte-aligned buffer.
VICINO_DEVICE u64 matrix_descriptor(u32 address, u32 group_stride) {
  constexpr u64 swizzle_128 = u64{1} << 62;
  return swizzle_128 | u64{group_stride >> 4} << 32 | 1U << 16 | (address & 0x3ffff) >> 4;
}

VICINO_DEVICE void wgmma_begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
VICINO_DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Waits until at most `groups` committed groups are under way.
template <int groups>
VICINO_DEVICE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(groups) : "memory");
}

// Keeps the compiler from moving uses of the sums across a wait.
template <int n>
VICINO_DEVICE void pin_sums(float (&sums)[max_wgmma_sums]) {
  VICINO_UNROLL
  for (int i = 0; i < n / 2; ++i) asm volatile("" : "+f"(sums[i])::"memory");
}

// The instruction names each of its registers. All 128 are operands; those not named cost nothing.
// clang-format off
#define VICINO_SUMS_8 "%3, %4, %5, %6"
#define VICINO_SUMS_16 VICINO_SUMS_8 ", %7, %8, %9, %10"
#define VICINO_SUMS_24 VICINO_SUMS_16 ", %11, %12, %13, %14"
#define VICINO_SUMS_32 VICINO_SUMS_24 ", %15, %16, %17, %18"
#define VICINO_SUMS_40 VICINO_SUMS_32 ", %19, %20, %21, %22"
#define VICINO_SUMS_48 VICINO_SUMS_40 ", %23, %24, %25, %26"
#define VICINO_SUMS_56 VICINO_SUMS_48 ", %27, %28, %29, %30"
#define VICINO_SUMS_64 VICINO_SUMS_56 ", %31, %32, %33, %34"
#define VICINO_SUMS_72 VICINO_SUMS_64 ", %35, %36, %37, %38"
#define VICINO_SUMS_80 VICINO_SUMS_72 ", %39, %40, %41, %42"
#define VICINO_SUMS_88 VICINO_SUMS_80 ", %43, %44, %45, %46"
#define VICINO_SUMS_96 VICINO_SUMS_88 ", %47, %48, %49, %50"
#define VICINO_SUMS_104 VICINO_SUMS_96 ", %51, %52, %53, %54"
#define VICINO_SUMS_112 VICINO_SUMS_104 ", %55, %56, %57, %58"
#define VICINO_SUMS_120 VICINO_SUMS_112 ", %59, %60, %61, %62"
#define VICINO_SUMS_128 VICINO_SUMS_120 ", %63, %64, %65, %66"
#define VICINO_SUMS_136 VICINO_SUMS_128 ", %67, %68, %69, %70"
#define VICINO_SUMS_144 VICINO_SUMS_136 ", %71, %72, %73, %74"
#define VICINO_SUMS_152 VICINO_SUMS_144 ", %75, %76, %77, %78"
#define VICINO_SUMS_160 VICINO_SUMS_152 ", %79, %80, %81, %82"
#define VICINO_SUMS_168 VICINO_SUMS_160 ", %83, %84, %85, %86"
#define VICINO_SUMS_176 VICINO_SUMS_168 ", %87, %88, %89, %90"
#define VICINO_SUMS_184 VICINO_SUMS_176 ", %91, %92, %93, %94"
#define VICINO_SUMS_192 VICINO_SUMS_184 ", %95, %96, %97, %98"
#define VICINO_SUMS_200 VICINO_SUMS_192 ", %99, %100, %101, %102"
#define VICINO_SUMS_208 VICINO_SUMS_200 ", %103, %104, %105, %106"
#define VICINO_SUMS_216 VICINO_SUMS_208 ", %107, %108, %109, %110"
#define VICINO_SUMS_224 VICINO_SUMS_216 ", %111, %112, %113, %114"
#define VICINO_SUMS_232 VICINO_SUMS_224 ", %115, %116, %117, %118"
#define VICINO_SUMS_240 VICINO_SUMS_232 ", %119, %120, %121, %122"
#define VICINO_SUMS_248 VICINO_SUMS_240 ", %123, %124, %125, %126"
#define VICINO_SUMS_256 VICINO_SUMS_248 ", %127, %128, %129, %130"
#define VICINO_4(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define VICINO_16(i) VICINO_4(i), VICINO_4(i + 4), VICINO_4(i + 8), VICINO_4(i + 12)
#define VICINO_64(i) VICINO_16(i), VICINO_16(i + 16), VICINO_16(i + 32), VICINO_16(i + 48)
#define VICINO_WGMMA_OF(size, type)                                                      \
  asm volatile("{ .reg .pred add; setp.ne.b32 add, %2, 0;"                               \
               "wgmma.mma_async.sync.aligned.m64n" #size "k16.f32." type "." type        \
               " {" VICINO_SUMS_##size "}, %0, %1, add, 1, 1, 0, 0; }"                   \
               : "+l"(a), "+l"(b), "+r"(add), VICINO_64(0), VICINO_64(64))
#define VICINO_WGMMA(size)                                                               \
  if constexpr (n == size && same<T, Float16>) VICINO_WGMMA_OF(size, "f16");             \
  if constexpr (n == size && same<T, BFloat16>) VICINO_WGMMA_OF(size, "bf16");

// If `add` is zero, the product replaces the sums.
template <class T, int n>
VICINO_DEVICE void wgmma(float (&sums)[max_wgmma_sums], u64 a, u64 b, int add) {
  static_assert(n % 8 == 0 && n >= 8 && n <= 256 && sizeof(T) == 2);
  VICINO_WGMMA(8) VICINO_WGMMA(16) VICINO_WGMMA(24) VICINO_WGMMA(32)
  VICINO_WGMMA(40) VICINO_WGMMA(48) VICINO_WGMMA(56) VICINO_WGMMA(64)
  VICINO_WGMMA(72) VICINO_WGMMA(80) VICINO_WGMMA(88) VICINO_WGMMA(96)
  VICINO_WGMMA(104) VICINO_WGMMA(112) VICINO_WGMMA(120) VICINO_WGMMA(128)
  VICINO_WGMMA(136) VICINO_WGMMA(144) VICINO_WGMMA(152) VICINO_WGMMA(160)
  VICINO_WGMMA(168) VICINO_WGMMA(176) VICINO_WGMMA(184) VICINO_WGMMA(192)
  VICINO_WGMMA(200) VICINO_WGMMA(208) VICINO_WGMMA(216) VICINO_WGMMA(224)
  VICINO_WGMMA(232) VICINO_WGMMA(240) VICINO_WGMMA(248) VICINO_WGMMA(256)
}
// clang-format on

}  // namespace vicino::kernels
