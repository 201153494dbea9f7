// Adding terms to scattered sums, and turning the sums into the result.
#pragma once

#include "gather/scatter.hpp"
#include "ptx/atomic.cuh"
#include "ptx/launch.cuh"

namespace vicino::kernels {

template <ScatterConfig config, class Value>
VICINO_DEVICE void scatter(const ScatterParams& params, i64 element, Value term) {
  if constexpr (!config.reproducible) {
    atomicAdd(static_cast<Value*>(params.sums) + element, term);
  } else if (params.measuring) {
    atomicMax(params.exponents + element, exponent_of(term));
  } else {
    double* parts = static_cast<double*>(params.sums) + element * config.parts();
    const int exponent = params.exponents[element];
    const double rounded = round_term(term, exponent, params.headroom);
    atomicAdd(parts, rounded);
    if (config.parts() == 2 && rounded != term) {
      const int rest = exponent_of_rest(exponent, params.headroom);
      atomicAdd(parts + 1, round_term(term - rounded, rest, params.headroom));
    }
  }
}

// Adjacent elements, of which the first is a multiple of `width`.
template <ScatterConfig config, class Value, int width>
VICINO_DEVICE void scatter(const ScatterParams& params, i64 first, const Value (&terms)[width]) {
  if constexpr (!config.reproducible && same<Value, float> && width > 1) {
    constexpr int at_once = width < 4 ? width : 4;
    auto* packs = reinterpret_cast<Pack<float, at_once>*>(static_cast<float*>(params.sums) + first);
    VICINO_UNROLL
    for (int i = 0; i < width / at_once; ++i) {
      Pack<float, at_once> pack;
      memcpy(&pack, terms + at_once * i, sizeof(pack));
      atomic_add(packs + i, pack);
    }
  } else {
    VICINO_UNROLL
    for (int i = 0; i < width; ++i) scatter<config>(params, first + i, terms[i]);
  }
}

// Once all its terms are in.
template <ScatterConfig config>
VICINO_DEVICE auto total_of(const ScatterParams& params, i64 element) {
  using Value = Widened<Stored<config.type>>;
  using Sum = Choose<config.reproducible, double, Value>;
  const Sum* parts = static_cast<const Sum*>(params.sums) + element * config.parts();
  return static_cast<Value>(config.parts() == 2 ? parts[0] + parts[1] : parts[0]);
}

template <ScatterConfig config>
VICINO_DEVICE void finish_sums(const ScatterParams& params) {
  using Result = Stored<config.type>;
  for_each_index(params.elements, [&](i64 i) {
    const auto sum = total_of<config>(params, i);
    static_cast<Result*>(params.out)[i] = sum != sum ? not_a_number<Result>() : narrow<Result>(sum);
  });
}

}  // namespace vicino::kernels
