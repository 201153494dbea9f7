// The keywords, types and functions that NVRTC gives a kernel, as far as Vicino uses them.
#pragma once

#include "interface.hpp"

#define __CUDACC__ 1
#define __host__
#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __builtin_assume(...)
#define memcpy __builtin_memcpy

struct alignas(16) uint4 {
  unsigned x, y, z, w;
};

struct alignas(16) int4 {
  int x, y, z, w;
};

namespace vicino::driver {

template <class T>
struct Identity {
  using type = T;
};

template <class T>
using NotDeduced = typename Identity<T>::type;

// translate.cpp turns each static __shared__ variable into one of these.
template <class T>
struct alignas(128) Guarded {
  char before[guard_bytes];
  T value;
  char after[guard_bytes];
};

alignas(1024) static char dynamic_shared[shared_capacity];

// The same address, hidden from the compiler, so that an offset from it may reach any variable.
inline char* shared_origin() {
  char* origin = dynamic_shared;
  asm("" : "+r"(origin));
  return origin;
}

// translate.cpp turns each declaration `volatile T* name` into this, so that a loop on it lets
// other threads run.
template <class T>
struct VolatilePointer {
  T* pointer;

  VolatilePointer(T* pointer) : pointer(pointer) {}
  T& operator*() const { return (*this)[0]; }
  T& operator[](long long i) const {
    before_poll();
    return pointer[i];
  }
};

template <class T>
T* pointer_to(Identity<T>);
template <class T>
T* pointer_to(Identity<T&>);

template <auto kernel, Size... i>
struct EntryOf;

template <class... Parameters, void (*kernel)(Parameters...), Size... i>
struct EntryOf<kernel, i...> {
  static void call(void* const* arguments) {
    kernel(*static_cast<decltype(pointer_to(Identity<Parameters>{}))>(arguments[i])...);
  }
  static constexpr Size sizes[] = {sizeof(Parameters)..., 0};
};

template <auto kernel, class... Parameters>
constexpr Entry entry_of(void (*)(Parameters...)) {
  using Of = EntryOf<kernel, __integer_pack(sizeof...(Parameters))...>;
  return {Of::call, Of::sizes, dynamic_shared};
}

template <class T>
T update(T* address, auto change) {
  before_signal();
  const T old = *address;
  *address = change(old);
  return old;
}

inline void check_mask(unsigned mask) {
  if (mask != ~0U) fail("the driver simulates only warp instructions that name all 32 lanes");
}

}  // namespace vicino::driver

// A shared address is a signed distance from the dynamic shared memory, within the same module.
inline vicino::driver::Size __cvta_generic_to_shared(const void* pointer) {
  return static_cast<unsigned>(static_cast<const char*>(pointer) - vicino::driver::shared_origin());
}
inline void* __cvta_shared_to_generic(unsigned address) {
  return vicino::driver::shared_origin() + static_cast<int>(address);
}

template <class T>
T __ldg(const T* address) {
  return *address;
}
template <class T>
T __ldcs(const T* address) {
  return *address;
}

// Integer and floating-point arithmetic.

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __clz(int x) { return x == 0 ? 32 : __builtin_clz(x); }
inline int __clzll(long long x) { return x == 0 ? 64 : __builtin_clzll(x); }
inline unsigned __umulhi(unsigned a, unsigned b) { return 1ULL * a * b >> 32; }
inline unsigned __brev(unsigned x) {
  unsigned reversed = 0;
  for (int i = 0; i < 32; ++i) reversed |= (x >> i & 1) << (31 - i);
  return reversed;
}

#define VICINO_MATH(name)                                          \
  inline float name##f(float x) { return __builtin_##name##f(x); } \
  inline float name(float x) { return __builtin_##name##f(x); }    \
  inline double name(double x) { return __builtin_##name(x); }
VICINO_MATH(ceil)
VICINO_MATH(erf)
VICINO_MATH(exp)
VICINO_MATH(fabs)
VICINO_MATH(floor)
VICINO_MATH(sqrt)
VICINO_MATH(cos)
VICINO_MATH(expm1)
VICINO_MATH(log)
VICINO_MATH(log1p)
VICINO_MATH(log2)
VICINO_MATH(rint)
VICINO_MATH(sin)
VICINO_MATH(tanh)
VICINO_MATH(trunc)
#undef VICINO_MATH

#define VICINO_MATH(name)                                                   \
  inline float name(float a, float b) { return __builtin_##name##f(a, b); } \
  inline double name(double a, double b) { return __builtin_##name(a, b); }
VICINO_MATH(atan2)
VICINO_MATH(copysign)
VICINO_MATH(fmod)
VICINO_MATH(pow)
#undef VICINO_MATH

inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline float __expf(float x) { return expf(x); }
inline float __fdividef(float a, float b) { return a / b; }
inline float fmaf(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
inline float __fmaf_rz(float a, float b, float c) {
  const double exact = __builtin_fma(a, b, c);
  const auto nearest = static_cast<float>(exact);
  return __builtin_fabs(nearest) > __builtin_fabs(exact) ? __builtin_nextafterf(nearest, 0)
                                                         : nearest;
}
inline float fma(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
inline double fma(double a, double b, double c) { return __builtin_fma(a, b, c); }

// A GPU's minimum and maximum ignore a NaN, and order -0 below +0.
template <class T>
T fmin(T a, T b) {
  return a < b || b != b || (a == b && __builtin_signbit(a)) ? a : b;
}
template <class T>
T fmax(T a, T b) {
  return a > b || b != b || (a == b && __builtin_signbit(b)) ? a : b;
}
inline double fmin(double a, double b) { return fmin<double>(a, b); }
inline double fmax(double a, double b) { return fmax<double>(a, b); }
inline float fminf(float a, float b) { return fmin(a, b); }
inline float fmaxf(float a, float b) { return fmax(a, b); }

template <class A, class B>
auto min(A a, B b) {
  using T = decltype(a + b);
  if constexpr (T(0.5) != 0) return fmin<T>(a, b);
  return T(a) < T(b) ? T(a) : T(b);
}
template <class A, class B>
auto max(A a, B b) {
  using T = decltype(a + b);
  if constexpr (T(0.5) != 0) return fmax<T>(a, b);
  return T(a) > T(b) ? T(a) : T(b);
}

// Atomics. Only one thread runs at a time, so a fence has nothing to do.

inline void __threadfence() {}

#define VICINO_ATOMIC(name, result)                                        \
  template <class T>                                                       \
  T name(T* address, vicino::driver::NotDeduced<T> value) {                \
    return vicino::driver::update(address, [=](T old) { return result; }); \
  }
VICINO_ATOMIC(atomicAdd, old + value)
VICINO_ATOMIC(atomicExch, value)
VICINO_ATOMIC(atomicInc, old >= value ? 0 : old + 1)
VICINO_ATOMIC(atomicMax, max(old, value))
VICINO_ATOMIC(atomicMin, min(old, value))
VICINO_ATOMIC(atomicOr, old | value)
VICINO_ATOMIC(atomicXor, old ^ value)
#undef VICINO_ATOMIC

template <class T>
T atomicCAS(T* address, vicino::driver::NotDeduced<T> expected,
            vicino::driver::NotDeduced<T> value) {
  return vicino::driver::update(address, [=](T old) { return old == expected ? value : old; });
}

// Barriers and warp instructions.

inline int __syncthreads_count(bool vote) { return vicino::driver::barrier(0, 0, vote); }
inline int __syncthreads_or(bool vote) { return __syncthreads_count(vote) > 0; }
inline void __syncthreads() { __syncthreads_count(false); }
inline void __syncwarp() { vicino::driver::sync_warp(); }

template <class T>
auto __shfl_sync(unsigned mask, T value, int lane) {
  vicino::driver::check_mask(mask);
  union {
    unsigned long long bits = 0;
    decltype(+value) promoted;
  } word;
  word.promoted = value;
  word.bits = vicino::driver::shuffle(word.bits, lane & 31);
  return word.promoted;
}
template <class T>
auto __shfl_xor_sync(unsigned mask, T value, int flip) {
  return __shfl_sync(mask, value, threadIdx.x ^ flip);
}
template <class T>
auto __shfl_up_sync(unsigned mask, T value, unsigned step) {
  return __shfl_sync(mask, value, threadIdx.x % 32 < step ? threadIdx.x : threadIdx.x - step);
}

inline unsigned __match_any_sync(unsigned mask, int value) {
  vicino::driver::check_mask(mask);
  return vicino::driver::match(value);
}

#define VICINO_REDUCE(name, T, reduction)                                       \
  inline T name(unsigned mask, T value) {                                       \
    vicino::driver::check_mask(mask);                                           \
    return vicino::driver::reduce(vicino::driver::Reduction::reduction, value); \
  }
VICINO_REDUCE(__reduce_add_sync, int, add)
VICINO_REDUCE(__reduce_max_sync, int, max)
VICINO_REDUCE(__reduce_min_sync, int, min)
VICINO_REDUCE(__reduce_or_sync, unsigned, bit_or)
#undef VICINO_REDUCE

inline unsigned __ballot_sync(unsigned mask, bool vote) {
  return __reduce_or_sync(mask, unsigned{vote} << threadIdx.x % 32);
}
