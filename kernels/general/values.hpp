// Elements of every type, and the four types that the general operators compute in.
#pragma once

#include "ptx/convert.hpp"

namespace vicino::kernels {

VICINO_INLINE constexpr bool is_float(Type type) { return type <= Type::float64; }

// 16-bit floats are computed in float32, and small integers and bool in int32.
VICINO_INLINE constexpr Type computed_type(Type type) {
  if (size_of(type) == 8) return type;
  return is_float(type) ? Type::float32 : Type::int32;
}

template <Type type>
using Computed = Stored<computed_type(type)>;

// A bool is read as a byte, since the padding of a tensor may hold any.
template <Type type>
using Element = Choose<type == Type::boolean, u8, Stored<type>>;

template <class Value>
inline constexpr bool is_real = same<Value, float> || same<Value, double>;

template <Type type>
VICINO_INLINE Computed<type> value_of(Element<type> element) {
  if constexpr (is_float(type)) {
    return widen(element);
  } else {
    return element;
  }
}

template <Type type>
VICINO_INLINE Element<type> element_of(Computed<type> value) {
  if constexpr (is_float(type)) {
    return narrow<Element<type>>(value);
  } else if constexpr (type == Type::boolean) {
    return value != 0;
  } else {
    return static_cast<Element<type>>(value);
  }
}

// torch's cast: 16-bit floats round, small integers wrap, and a bool is whether it is not zero.
template <Type type, class Value>
VICINO_INLINE Computed<type> cast_to(Value value) {
  if constexpr (type == Type::boolean) {
    return value != 0;
  } else {
    return value_of<type>(element_of<type>(static_cast<Computed<type>>(value)));
  }
}

// Adjacent elements, which a GPU loads at once: there they are aligned to their total size, or to
// 16 bytes. They are converted only when they are read, so several loads can be in flight.
template <Type type, int width>
struct ElementRun {
  static constexpr int bytes = width * sizeof(Element<type>);
#ifdef __CUDA_ARCH__
  Choose<bytes >= 4, Pack<u32, (bytes + 3) / 4>, Pack<Element<type>, width>> words;

  VICINO_INLINE void load(const Element<type>* from) {
    words = *reinterpret_cast<const decltype(words)*>(from);
  }

  VICINO_INLINE Computed<type> operator[](int i) const {
    return value_of<type>(bit_cast<Pack<Element<type>, width>>(words).at[i]);
  }
#else
  const Element<type>* elements;

  VICINO_INLINE void load(const Element<type>* from) { elements = from; }
  VICINO_INLINE Computed<type> operator[](int i) const { return value_of<type>(elements[i]); }
#endif
};

template <Type type, int width>
VICINO_INLINE void store_values(Element<type>* to, const Computed<type> (&values)[width]) {
  using T = Element<type>;
#ifdef __CUDA_ARCH__
  if constexpr (is_float(type) && sizeof(T) == 2 && width > 1) {
    Pack<u32, width / 2> pairs;
    VICINO_UNROLL
    for (int i = 0; i < width; i += 2)
      pairs.at[i / 2] = bit_cast<u32>(narrow_pair<T>(values[i], values[i + 1]));
    *reinterpret_cast<decltype(pairs)*>(to) = pairs;
  } else {
    Pack<T, width> pack;
    VICINO_UNROLL
    for (int i = 0; i < width; ++i) pack.at[i] = element_of<type>(values[i]);
    *reinterpret_cast<decltype(pack)*>(to) = pack;
  }
#else
  for (int i = 0; i < width; ++i) to[i] = T{element_of<type>(values[i])};
#endif
}

// The value that no other is below, or with `upper`, above.
template <class Value>
VICINO_INLINE Value extreme_value(bool upper) {
  if constexpr (is_real<Value>) {
    return upper ? infinity<Value>() : -infinity<Value>();
  } else {
    return upper ? magnitude_mask<Value> : -magnitude_mask<Value> - 1;
  }
}

}  // namespace vicino::kernels
