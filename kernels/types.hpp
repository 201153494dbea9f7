// Element types. Like every .hpp under kernels/, this compiles for the host and the device.
#pragma once

#ifdef __CUDACC__
#define VICINO_INLINE __host__ __device__ __forceinline__
#define VICINO_DEVICE __device__ __forceinline__
#define VICINO_UNROLL _Pragma("unroll")
#else
#include <cmath>
#include <cstring>
// Always inlined, so that no copy built for a wider instruction set reaches the linker.
#define VICINO_INLINE [[gnu::always_inline]] inline
#define VICINO_UNROLL _Pragma("GCC unroll 16")
#endif

// A configuration names itself and its fields once, in order, and the host prints it as source
// from that list. A list of another length does not compile. Enumerations in it do likewise.
#ifdef __CUDACC__
#define VICINO_FIELDS(Name, ...)
#define VICINO_ENUM(Name, ...) enum class Name { __VA_ARGS__ }
#else
#define VICINO_FIELDS(Name, ...)                    \
  bool operator==(const Name&) const = default;     \
  auto with_fields(auto visit) const {              \
    const auto& [__VA_ARGS__] = *this;              \
    return visit(#Name, #__VA_ARGS__, __VA_ARGS__); \
  }
#define VICINO_ENUM(Name, ...)                                                    \
  enum class Name { __VA_ARGS__ };                                                \
  inline auto with_names(Name, auto visit) { return visit(#Name, #__VA_ARGS__); } \
  static_assert(true)
#endif

namespace vicino::kernels {

using i8 = signed char;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using i64 = long long;
using u64 = unsigned long long;

VICINO_ENUM(Type, float16, bfloat16, float32, float64, int32, int64, int8, uint16, uint8, boolean);

struct Float16 {
  u16 bits;
};

struct BFloat16 {
  u16 bits;
};

template <bool condition, class Then, class Else>
struct Choice {
  using type = Then;
};

template <class Then, class Else>
struct Choice<false, Then, Else> {
  using type = Else;
};

template <bool condition, class Then, class Else>
using Choose = typename Choice<condition, Then, Else>::type;

template <class A, class B>
inline constexpr bool same = false;
template <class A>
inline constexpr bool same<A, A> = true;

template <int n, class First, class... Rest>
struct Nth : Nth<n - 1, Rest...> {};

template <class First, class... Rest>
struct Nth<0, First, Rest...> {
  using type = First;
};

// A template's argument, for calling its methods at run time. From NVRTC 13.2 on, `config.f(x)`
// reads `config` from global memory and folds nothing; `constant<config>().f(x)` folds.
template <auto value>
VICINO_INLINE constexpr auto constant() {
  constexpr auto copy = value;
  return copy;
}

// How an element is stored.
template <Type type>
using Stored = typename Nth<static_cast<int>(type), Float16, BFloat16, float, double, int, i64, i8,
                            u16, u8, bool>::type;

// The type that arithmetic on a stored element is done in.
template <class T>
using Widened = Choose<same<T, i8> || same<T, int>, int, Choose<sizeof(T) == 8, double, float>>;

// The signed integer of the same size.
template <class T>
using Bits = Choose<sizeof(T) == 8, i64, Choose<sizeof(T) == 4, int, short>>;

VICINO_INLINE constexpr int size_of(Type type) {
  if (type == Type::float64 || type == Type::int64) return 8;
  if (type == Type::float32 || type == Type::int32) return 4;
  return type == Type::int8 || type == Type::uint8 || type == Type::boolean ? 1 : 2;
}

template <class To, class From>
VICINO_INLINE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

template <class T>
VICINO_INLINE constexpr T ceil_div(T value, T step) {
  return (value + step - 1) / step;
}

template <class T>
VICINO_INLINE constexpr T round_up(T value, T step) {
  return ceil_div(value, step) * step;
}

// Elements that are loaded or stored together.
template <class T, int count>
struct alignas(sizeof(T) * count < 16 ? sizeof(T) * count : 16) Pack {
  T at[count];
};

// Whether so many elements of any type are a stride that `global_row` can take.
VICINO_INLINE constexpr bool is_short_stride(i64 elements) {
  return elements >= 0 && elements < 1 << 28;
}

template <class T>
VICINO_INLINE constexpr T clamp(T value, T low, T high) {
  if (value < low) return low;
  return value > high ? high : value;
}

// Every bit but the sign. As a float of any width, it is the NaN that the hardware produces.
template <class T>
inline constexpr auto magnitude_mask = static_cast<Bits<T>>(~u64{0} >> (65 - 8 * sizeof(T)));

template <class T>
VICINO_INLINE T not_a_number() {
  return bit_cast<T>(Bits<T>{magnitude_mask<T>});
}

template <class T>
inline constexpr Bits<T> infinity_bits = 0;
template <>
inline constexpr short infinity_bits<Float16> = 0x7c00;
template <>
inline constexpr short infinity_bits<BFloat16> = 0x7f80;
template <>
inline constexpr int infinity_bits<float> = 0x7f800000;
template <>
inline constexpr i64 infinity_bits<double> = 0x7ff0000000000000;

template <class T>
VICINO_INLINE T infinity() {
  return bit_cast<T>(Bits<T>{infinity_bits<T>});
}

// Of two floats, neither of which is NaN. Each form is one instruction where it is used.
template <class T>
VICINO_INLINE T lesser(T a, T b) {
#ifdef __CUDA_ARCH__
  return fmin(a, b);
#else
  return a < b ? a : b;
#endif
}

template <class T>
VICINO_INLINE T greater(T a, T b) {
#ifdef __CUDA_ARCH__
  return fmax(a, b);
#else
  return a > b ? a : b;
#endif
}

template <class T>
VICINO_INLINE bool is_finite(T value) {
  return (bit_cast<Bits<T>>(value) & magnitude_mask<T>) < infinity_bits<T>;
}

}  // namespace vicino::kernels
