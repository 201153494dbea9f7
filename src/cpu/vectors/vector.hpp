// Each source in this folder is built once for each instruction set, and defines its table in the
// namespace VICINO_LEVEL. All else must be local or always inlined. An ordinary inline function,
// such as std::min, could leave a copy with wide instructions for the linker to use everywhere.
#pragma once

#include "cpu/vector_loops.hpp"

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

}  // namespace
}  // namespace vicino::cpu
