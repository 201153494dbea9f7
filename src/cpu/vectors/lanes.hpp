// What the searches' loops share: distances, and choosing among a vector's lanes.
#pragma once

#include <type_traits>

#include "cpu/vectors/vector.hpp"

namespace vicino::cpu {
namespace {

using namespace kernels;

template <class Scalar>
constexpr int lanes_of = vector_bytes / sizeof(Scalar);
template <class Scalar>
using Whole = Vector<Scalar, lanes_of<Scalar>>;

// A bit for each lane whose index is under a bound.
template <class Scalar>
u32 below(Vector<u32, lanes_of<Scalar>> indices, u32 bound) {
#if defined(__AVX512F__)
  if constexpr (lanes_of<Scalar> == 16) {
    return _mm512_cmplt_epu32_mask(reinterpret_cast<__m512i>(indices), _mm512_set1_epi32(bound));
  } else {
    return _mm256_cmplt_epu32_mask(reinterpret_cast<__m256i>(indices), _mm256_set1_epi32(bound));
  }
#elif defined(__AVX2__)
  if constexpr (lanes_of<Scalar> == 8) {
    return _mm256_movemask_ps(reinterpret_cast<__m256>(indices < bound));
  } else {
    return _mm_movemask_ps(reinterpret_cast<__m128>(indices < bound));
  }
#else
  return at_most(__builtin_convertvector(indices < bound, Whole<Scalar>), Whole<Scalar>{} - 1);
#endif
}

// For each byte, the numbers of its set bits, and how many there are.
struct SetBits {
  alignas(32) int numbers[256][8]{};
  unsigned char count[256]{};

  constexpr SetBits() {
    for (int byte = 0; byte < 256; ++byte) {
      for (int bit = 0; bit < 8; ++bit) {
        if ((byte >> bit & 1) != 0) numbers[byte][count[byte]++] = bit;
      }
    }
  }
};
constexpr SetBits set_bits;

// Stores the lanes that `mask` names, one after another, and then arbitrary values.
template <class T, class V>
void store_chosen(T* to, V values, u32 mask) {
  constexpr int lanes = sizeof(V) / sizeof(T);
#ifdef __AVX512F__
  if constexpr (lanes == 16) {
    store(to, _mm512_maskz_compress_epi32(mask, reinterpret_cast<__m512i>(values)));
  } else if constexpr (sizeof(V) == 32) {
    store(to, _mm256_maskz_compress_epi32(mask, reinterpret_cast<__m256i>(values)));
  } else
#endif
  {
    const auto numbers = load<Vector<int, lanes>>(set_bits.numbers[mask]);
#ifdef __clang__
    for (int lane = 0; lane < lanes; ++lane) to[lane] = values[numbers[lane]];
#else
    store(to, __builtin_shuffle(values, __builtin_convertvector(numbers, Vector<Bits<T>, lanes>)));
#endif
  }
}

inline int count_of(u32 mask) {
  return vector_bytes > 16 ? __builtin_popcount(mask) : set_bits.count[mask];
}

template <int lanes>
Vector<int, lanes> places_from(int at) {
  static constexpr int numbers[]{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return load<Vector<int, lanes>>(numbers) + at;
}

template <class Scalar, class DistancesAt>
int append_within(Run run, Scalar limit, Scalar* distances, int* places, DistancesAt distances_at) {
  constexpr int lanes = lanes_of<Scalar>;
  int found = 0;
  for (int at = run.begin; at < run.end; at += lanes) {
    const Whole<Scalar> values = distances_at(at);
    const u32 inside = (1U << clamp(run.end - at, 0, lanes)) - 1;
    const u32 hits = at_most(values, limit - Whole<Scalar>{}) & inside;
    store_chosen(distances + found, values, hits);
    store_chosen(places + found, places_from<lanes>(at), hits);
    found += count_of(hits);
  }
  return found;
}

template <class Scalar>
auto distances_from(Point<Scalar> query, Columns<Scalar> points) {
  using V = Whole<Scalar>;
  return [=](int at) {
    return squared_length(load<V>(points.x + at) - query.x, load<V>(points.y + at) - query.y,
                          load<V>(points.z + at) - query.z);
  };
}

// From a coordinate to the nearest one between `low` and `high`.
template <class Scalar>
Whole<Scalar> gap_along(const Scalar* low, const Scalar* high, Scalar coordinate) {
  using V = Whole<Scalar>;
  const V splat = coordinate - V{};
  return lesser(greater(splat, load<V>(low)), load<V>(high)) - splat;
}

// Box::gap, for the boxes from `at` on.
template <class Scalar>
Whole<Scalar> gaps_of(const Boxes<Scalar>& boxes, int at, const Point<Scalar>& point) {
  const auto along = [&](int axis, Scalar coordinate) {
    return gap_along(boxes.low[axis] + at, boxes.high[axis] + at, coordinate);
  };
  return squared_length(along(0, point.x), along(1, point.y), along(2, point.z));
}

// Combines all lanes, half against half.
template <class V, class Combine>
auto across_lanes(V vector, Combine combine) {
  using T = std::remove_reference_t<decltype(vector[0])>;
  if constexpr (sizeof(V) == 2 * sizeof(T)) {
    return combine(T{vector[0]}, T{vector[1]});
  } else {
    const auto halves = bit_cast<Pack<Unaligned<Vector<T, sizeof(V) / sizeof(T) / 2>>, 2>>(vector);
    return across_lanes(combine(halves.at[0].vector, halves.at[1].vector), combine);
  }
}

template <class V>
auto greatest_lane(V vector) {
  return across_lanes(vector, [](auto a, auto b) { return greater(a, b); });
}

}  // namespace
}  // namespace vicino::cpu
