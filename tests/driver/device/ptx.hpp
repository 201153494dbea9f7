// The inline PTX of kernels/ptx/, one overload for each instruction. translate.cpp turns
//   asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(bits))
// into
//   ptx<"cvt.f32.f16 %0, %1;">(wide, bits)
// so an instruction that is missing here fails to compile, and the message quotes it.
#pragma once

#include "builtins.hpp"

namespace vicino::driver {

template <Size size>
struct Text {
  char letters[size];

  constexpr Text(const char (&text)[size]) {
    for (Size i = 0; i < size; ++i) letters[i] = text[i];
  }
  constexpr bool has(const char* part) const { return __builtin_strstr(letters, part) != nullptr; }
};

#define VICINO_PTX_IF(condition) \
  template <Text text>           \
    requires(condition)          \
  void ptx
#define VICINO_PTX(part) VICINO_PTX_IF(text.has(part))

// Headers declare Hopper's instructions on every architecture, but only Hopper may run them.
VICINO_PTX_IF(text.has("mbarrier") || text.has("cluster") || text.has("cp.async.bulk") ||
              text.has("tensormap") || text.has("fence.proxy") || text.has("elect") ||
              text.has("wgmma") || text.has("stmatrix"))
(const auto&...) { fail("this instruction needs Hopper"); }

// An empty statement only constrains the compiler.
VICINO_PTX_IF(text.letters[0] == 0)(const auto&...) {}

// Arithmetic.

VICINO_PTX("mad.wide")(auto*& result, auto index, auto stride, const void* base) {
  result = reinterpret_cast<decltype(+result)>(reinterpret_cast<long>(base) + 1LL * index * stride);
}

VICINO_PTX("max.NaN.f32")(float& result, float a, float b) {
  result = a != a || b != b ? __builtin_bit_cast(float, 0x7fffffff) : fmaxf(a, b);
}

VICINO_PTX("min.NaN.f32")(float& result, float a, float b) {
  result = a != a || b != b ? __builtin_bit_cast(float, 0x7fffffff) : fminf(a, b);
}

VICINO_PTX("dp4a.s32.s32")(int& sum, unsigned a, unsigned b) {
  for (int shift = 0; shift < 32; shift += 8) {
    sum += static_cast<signed char>(a >> shift) * static_cast<signed char>(b >> shift);
  }
}

VICINO_PTX("lg2.approx.ftz.f32")(float& value) { value = __builtin_log2f(value); }
VICINO_PTX("ex2.approx.ftz.f32")(float& value) { value = __builtin_exp2f(value); }
VICINO_PTX("rcp.approx.ftz.f32")(float& value) { value = 1 / value; }
VICINO_PTX("sqrt.approx.ftz.f32")(float& value) { value = sqrtf(value); }

// Conversions.

VICINO_PTX("cvt.f32.f16")(float& wide, unsigned short bits) { wide = from_f16(bits); }
VICINO_PTX("cvt.rn.f16.f32")(unsigned short& bits, float wide) { bits = to_f16(wide); }

VICINO_PTX("cvt.rn.f16x2.f32")(unsigned& pair, float high, float low) {
  pair = unsigned{to_f16(high)} << 16 | to_f16(low);
}

VICINO_PTX("cvt.rn.bf16x2.f32")(unsigned& pair, float high, float low) {
  pair = unsigned{to_bf16(high)} << 16 | to_bf16(low);
}

VICINO_PTX("cvt.rna.tf32.f32")(unsigned& bits, float value) {
  bits = (value != value ? 0x7fffffff : __builtin_bit_cast(unsigned, value) + 0x1000) & ~0x1fffU;
}

// Global memory.

VICINO_PTX("prefetch.global.L1")(const void* /*address*/) {}
VICINO_PTX("st.global.v4.b32")(uint4* to, unsigned x, unsigned y, unsigned z, unsigned w) {
  *to = {x, y, z, w};
}

VICINO_PTX("red.add.noftz.f16 ")(auto* address, unsigned short value) {
  update(&address->bits,
         [=](unsigned short old) { return to_f16(from_f16(old) + from_f16(value)); });
}

VICINO_PTX("red.add.noftz.f16x2")(auto* pair, unsigned values) {
  ptx<"red.add.noftz.f16 ">(&pair->at[0], values & 0xffff);
  ptx<"red.add.noftz.f16 ">(&pair->at[1], values >> 16);
}

VICINO_PTX("red.release.gpu.add")(int* counter, int value) { atomicAdd(counter, value); }

VICINO_PTX_IF(text.has("st.release") || text.has("st.relaxed"))(auto* to, auto... values) {
  (atomicExch(to++, values), ...);
}

VICINO_PTX_IF(text.has("ld.acquire") || text.has("ld.relaxed"))(auto& value, const auto* from) {
  before_poll();
  value = *from;
}

VICINO_PTX("ld.relaxed.gpu.v2")(auto& first, auto& second, const auto* from) {
  before_poll();
  first = from[0];
  second = from[1];
}

// Shared memory.

VICINO_PTX("bar.sync")(int number, int threads) { barrier(number, threads, false); }

VICINO_PTX("cp.async.cg.shared.global")(unsigned address, const void* from, int size) {
  const uint4 bytes = size == 0 ? uint4{} : *static_cast<const uint4*>(from);
  auto* to = static_cast<uint4*>(__cvta_shared_to_generic(address));
  *to = bytes;  // for the sanitizers, which do not see the driver's own write
  start_copy(to, &bytes);
}

VICINO_PTX("cp.async.commit_group")() { commit_copies(); }
VICINO_PTX("cp.async.wait_group")(int groups) { wait_for_copies(groups); }

VICINO_PTX("ldmatrix.sync.aligned.m8n8.x4")
(unsigned& w0, unsigned& w1, unsigned& w2, unsigned& w3, unsigned address) {
  const uint4 row = *static_cast<const uint4*>(__cvta_shared_to_generic(address));
  unsigned words[4] = {row.x, row.y, row.z, row.w};
  constexpr bool transposed = text.has(".trans");
  distribute_matrices(words, transposed);
  w0 = words[0], w1 = words[1], w2 = words[2], w3 = words[3];
}

// Tensor cores. Turing's shapes are Ampere's with zeros for the missing registers.

template <class T>
void multiply(MmaType type, T& c0, T& c1, T& c2, T& c3, MmaRegisters registers) {
  unsigned* c = registers.accumulators;
  c[0] = __builtin_bit_cast(unsigned, c0), c[1] = __builtin_bit_cast(unsigned, c1);
  c[2] = __builtin_bit_cast(unsigned, c2), c[3] = __builtin_bit_cast(unsigned, c3);
  mma(type, registers);
  c0 = __builtin_bit_cast(T, c[0]), c1 = __builtin_bit_cast(T, c[1]);
  c2 = __builtin_bit_cast(T, c[2]), c3 = __builtin_bit_cast(T, c[3]);
}

VICINO_PTX("mma.sync.aligned.m16n8")
(auto& c0, auto& c1, auto& c2, auto& c3, unsigned a0, unsigned a1, unsigned a2, unsigned a3,
 unsigned b0, unsigned b1) {
  constexpr MmaType type = text.has(".s8")     ? MmaType::s8
                           : text.has(".tf32") ? MmaType::tf32
                           : text.has(".bf16") ? MmaType::bf16
                                               : MmaType::f16;
  multiply(type, c0, c1, c2, c3, {{a0, a1, a2, a3}, {b0, b1}});
}

VICINO_PTX("mma.sync.aligned.m16n8k8.row.col.f32.f16")
(float& c0, float& c1, float& c2, float& c3, unsigned a0, unsigned a1, unsigned b) {
  multiply(MmaType::f16, c0, c1, c2, c3, {{a0, a1}, {b}});
}

VICINO_PTX("mma.sync.aligned.m8n8k16.row.col.s32.s8")(int& c0, int& c1, unsigned a, unsigned b) {
  int unused = 0;
  multiply(MmaType::s8, c0, c1, unused, unused, {{a}, {b}});
}

#undef VICINO_PTX
#undef VICINO_PTX_IF

}  // namespace vicino::driver
