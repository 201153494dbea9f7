// Each source in this folder is built once for each instruction set, and defines its table in the
// namespace VICINO_LEVEL. All else must be local or always inlined. An ordinary inline function,
// such as std::min, could leave a copy with wide instructions for the linker to use everywhere.
#pragma once

#include <utility>

#include "cpu/vector_loops.hpp"

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace vicino::cpu {
namespace {

#if defined(__AVX512F__)
constexpr int vector_bytes = 64;
#elif defined(__AVX2__)
constexpr int vector_bytes = 32;
#else
constexpr int vector_bytes = 16;
#endif

#if defined(__AVX512F__) || defined(__aarch64__)
[[maybe_unused]] constexpr int vector_registers = 32;
#else
[[maybe_unused]] constexpr int vector_registers = 16;
#endif

template <class T, int lanes>
struct VectorOf {
  typedef T type __attribute__((vector_size(lanes * sizeof(T))));  // NOLINT(modernize-use-using)
};

template <class T, int lanes>
using Vector = typename VectorOf<T, lanes>::type;

// GCC would split a memcpy into 16-byte pieces on the stack.
template <class V>
struct [[gnu::packed, gnu::may_alias]] Unaligned {
  V vector;
};

template <class V>
V load(const void* from) {
  return static_cast<const Unaligned<V>*>(from)->vector;
}

template <class V>
void store(void* to, V vector) {
  static_cast<Unaligned<V>*>(to)->vector = vector;
}

// `offset += by`, for unrolled loops. With a plain addition, the compiler would compute the offsets
// of all iterations in advance, and spill them to the stack.
template <class Offset>
VICINO_INLINE void add_in_register(Offset& offset, long by) {
  asm volatile("" : "+r"(offset));
  offset += by;
}

// Copies `count` 4-byte elements, which must be fewer than a vector holds.
template <int bytes = vector_bytes / 2>
VICINO_INLINE void copy_lanes(void* to, const void* from, int count) {
#ifdef __AVX512F__
  const auto lanes = static_cast<__mmask16>((1 << count) - 1);
  _mm512_mask_storeu_epi32(to, lanes, _mm512_maskz_loadu_epi32(lanes, from));
#else
  const int done = 4 * count & -2 * bytes;
  if ((4 * count & bytes) != 0)
    __builtin_memcpy(static_cast<char*>(to) + done, static_cast<const char*>(from) + done, bytes);
  if constexpr (bytes > 4) copy_lanes<bytes / 2>(to, from, count);
#endif
}

// Lane i is lane `source_of(i)` of a followed by b.
template <class V, class SourceOf>
VICINO_INLINE V shuffled(V a, V b, SourceOf /*source_of*/) {
  return [&]<int... lane>(std::integer_sequence<int, lane...>) __attribute__((always_inline)) {
#ifdef __clang__
    return __builtin_shufflevector(a, b, SourceOf{}(lane)...);
#else
    return __builtin_shuffle(
        a, b,
        Vector<int, sizeof...(lane)>{std::integral_constant<int, SourceOf{}(lane)>::value...});
#endif
  }(std::make_integer_sequence<int, sizeof(V) / sizeof(a[0])>{});
}

using kernels::u32;

// at_most(a, b) has a bit for each lane in which a <= b.
#if defined(__AVX512F__)
[[maybe_unused]] constexpr const char* level = "AVX-512";
inline u32 at_most(__m512 a, __m512 b) { return _mm512_cmp_ps_mask(a, b, _CMP_LE_OQ); }
inline u32 at_most(__m512d a, __m512d b) { return _mm512_cmp_pd_mask(a, b, _CMP_LE_OQ); }
#elif defined(__AVX2__)
[[maybe_unused]] constexpr const char* level = "AVX2";
inline u32 at_most(__m256 a, __m256 b) {
  return _mm256_movemask_ps(_mm256_cmp_ps(a, b, _CMP_LE_OQ));
}
inline u32 at_most(__m256d a, __m256d b) {
  return _mm256_movemask_pd(_mm256_cmp_pd(a, b, _CMP_LE_OQ));
}
#elif defined(__x86_64__)
[[maybe_unused]] constexpr const char* level = "SSE2";
inline u32 at_most(__m128 a, __m128 b) { return _mm_movemask_ps(_mm_cmple_ps(a, b)); }
inline u32 at_most(__m128d a, __m128d b) { return _mm_movemask_pd(_mm_cmple_pd(a, b)); }
#else
[[maybe_unused]] constexpr const char* level = "NEON";
template <class V>
u32 at_most(V a, V b) {
  const auto passes = a <= b;
  u32 bits = 0;
  for (u32 lane = 0; lane < sizeof(V) / sizeof(a[0]); ++lane) bits |= passes[lane] & (1U << lane);
  return bits;
}
#endif

}  // namespace
}  // namespace vicino::cpu
