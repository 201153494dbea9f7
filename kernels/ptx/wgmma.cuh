// Hopper's asynchronous tensor-core product, by four warps together (sm_90a only):
// sums (64 x n) += a (64 x 16) times b (n x 16) transposed, with b in shared memory, and a there or
// in registers, as for mma. In TF32 the depth is 8, in int8 32, and neither can be transposed.
//
// Warp w holds rows 16 w to 16 w + 15. Each four of its sums are an mma's, eight columns further
// on.
#pragma once

#include "types.hpp"

namespace vicino::kernels {

// Describes swizzled rows of 32, 64 or 128 bytes, which come in groups of eight. The swizzle
// follows the address alone, so `address` may be any row of a 1024-byte-aligned buffer. Adding 1
// moves it on by 16 bytes. Only a transposed operand has panels.
VICINO_DEVICE u64 matrix_descriptor(u32 address, int row_bytes, u32 group_stride,
                                    u32 panel_stride = 16) {
  const u64 swizzle = row_bytes == 128 ? 1 : (row_bytes == 64 ? 2 : 3);
  return swizzle << 62 | u64{group_stride >> 4} << 32 | panel_stride >> 4 << 16 |
         (address & 0x3ffff) >> 4;
}

VICINO_DEVICE void wgmma_begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
VICINO_DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Waits until at most `groups` committed groups are under way.
template <int groups>
VICINO_DEVICE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(groups) : "memory");
}

// Keeps the compiler from moving uses of the sums across a wait.
template <int down, int across>
VICINO_DEVICE void pin_sums(float (&sums)[down][across][4]) {
  VICINO_UNROLL
  for (int i = 0; i < down * across * 4; ++i) {
    asm volatile("" : "+f"(sums[i / 4 / across][i / 4 % across][i % 4])::"memory");
  }
}

template <int down, int across>
VICINO_DEVICE void pin_sums(int (&sums)[down][across][4]) {
  VICINO_UNROLL
  for (int i = 0; i < down * across * 4; ++i) {
    asm volatile("" : "+r"(sums[i / 4 / across][i / 4 % across][i % 4])::"memory");
  }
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
#define VICINO_4(c, j) c(all[j][0]), c(all[j][1]), c(all[j][2]), c(all[j][3])
#define VICINO_16(c, j) VICINO_4(c, j), VICINO_4(c, j + 1), VICINO_4(c, j + 2), VICINO_4(c, j + 3)
#define VICINO_64(c, j) VICINO_16(c, j), VICINO_16(c, j + 4), VICINO_16(c, j + 8), VICINO_16(c, j + 12)
#define VICINO_WGMMA_INTO(c, size, type, operands, ...)                                  \
  asm volatile("{ .reg .pred add; setp.ne.b32 add, %2, 0;"                               \
               "wgmma.mma_async.sync.aligned.m64n" #size type                            \
               " {" VICINO_SUMS_##size "}, " operands "; }"                              \
               : "+l"(a), "+l"(b), "+r"(add), VICINO_64(c, 0), VICINO_64(c, 16) : __VA_ARGS__)
#define VICINO_WGMMA_OF(...) VICINO_WGMMA_INTO("+f", __VA_ARGS__)
#define VICINO_INTEGERS(size)                                                            \
  if constexpr (n == size) VICINO_WGMMA_INTO("+r", size, "k32.s32.s8.s8", "%0, %1, add", "n"(0));
#define VICINO_WGMMA(size, ...)                                                          \
  if constexpr (n == size && same<T, Float16>) VICINO_WGMMA_OF(size, "k16.f32.f16.f16", __VA_ARGS__); \
  if constexpr (n == size && same<T, BFloat16>) VICINO_WGMMA_OF(size, "k16.f32.bf16.bf16", __VA_ARGS__);
#define VICINO_SHARED(size)                                                              \
  if constexpr (n == size && same<T, float>)                                             \
    VICINO_WGMMA_OF(size, "k8.f32.tf32.tf32", "%0, %1, add, 1, 1", "n"(0));              \
  VICINO_WGMMA(size, "%0, %1, add, 1, 1, %131, %132", "n"(a_transposed), "n"(b_transposed))
#define VICINO_ROWS "r"(rows[0]), "r"(rows[1]), "r"(rows[2]), "r"(rows[3])
#define VICINO_TF32_REGISTERS(size)                                                      \
  if constexpr (n == size && same<T, float>)                                             \
    VICINO_WGMMA_OF(size, "k8.f32.tf32.tf32", "{%131, %132, %133, %134}, %1, add, 1, 1", VICINO_ROWS);
#define VICINO_REGISTERS(size)                                                           \
  VICINO_TF32_REGISTERS(size)                                                            \
  VICINO_WGMMA(size, "{%131, %132, %133, %134}, %1, add, 1, 1, %135", VICINO_ROWS, "n"(b_transposed))

// If `add` is zero, the product replaces the sums.
template <class T, int n, int a_transposed, int b_transposed>
struct WarpGroupProduct {
  static_assert(sizeof(T) == 2 || a_transposed + b_transposed == 0, "TF32 and int8 must lie along k");

  struct AllSums {
    Widened<T> (&sums)[n / 8][4];
    Widened<T> unused[32][4];

    VICINO_DEVICE Widened<T>* operator[](int j) { return j < n / 8 ? sums[j] : unused[j]; }
  };

  VICINO_DEVICE static void start(float (&sums)[n / 8][4], u64 a, u64 b, int add) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    AllSums all{sums};
    VICINO_SHARED(8) VICINO_SHARED(16) VICINO_SHARED(24) VICINO_SHARED(32)
    VICINO_SHARED(40) VICINO_SHARED(48) VICINO_SHARED(56) VICINO_SHARED(64)
    VICINO_SHARED(72) VICINO_SHARED(80) VICINO_SHARED(88) VICINO_SHARED(96)
    VICINO_SHARED(104) VICINO_SHARED(112) VICINO_SHARED(120) VICINO_SHARED(128)
    VICINO_SHARED(136) VICINO_SHARED(144) VICINO_SHARED(152) VICINO_SHARED(160)
    VICINO_SHARED(168) VICINO_SHARED(176) VICINO_SHARED(184) VICINO_SHARED(192)
    VICINO_SHARED(200) VICINO_SHARED(208) VICINO_SHARED(216) VICINO_SHARED(224)
    VICINO_SHARED(232) VICINO_SHARED(240) VICINO_SHARED(248) VICINO_SHARED(256)
#elif defined(__CUDA_ARCH__)
    static_assert(n < 0, "only sm_90a has wgmma");
#endif
  }

  VICINO_DEVICE static void start(float (&sums)[n / 8][4], const u32 (&rows)[4], u64 b, int add) {
    static_assert((n <= (same<T, float> ? 128 : 64) && n % 16 == 0) || n == 128 || n == 256,
                  "this n is not listed below");
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    AllSums all{sums};
    u64 a = 0;
    VICINO_REGISTERS(16) VICINO_REGISTERS(32) VICINO_REGISTERS(48) VICINO_REGISTERS(64)
    VICINO_TF32_REGISTERS(80) VICINO_TF32_REGISTERS(96) VICINO_TF32_REGISTERS(112)
    VICINO_REGISTERS(128) VICINO_REGISTERS(256)
#endif
  }

  VICINO_DEVICE static void start(int (&sums)[n / 8][4], u64 a, u64 b, int add) {
    static_assert(n % 32 == 0, "this n is not listed below");
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    AllSums all{sums};
    VICINO_INTEGERS(32) VICINO_INTEGERS(64) VICINO_INTEGERS(96) VICINO_INTEGERS(128)
    VICINO_INTEGERS(160) VICINO_INTEGERS(192) VICINO_INTEGERS(224) VICINO_INTEGERS(256)
#endif
  }
};
// clang-format on

}  // namespace vicino::kernels
