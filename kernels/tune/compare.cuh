// Compares a candidate's output, and the guards beside it, with what they should be.
#pragma once

#include "ptx/convert.hpp"
#include "ptx/launch.cuh"
#include "tune/compare_params.hpp"

namespace vicino::kernels {

template <Type type>
VICINO_DEVICE void compare(const CompareParams& params) {
  for_each_index(params.size + 2 * guard_elements, [&](u64 i) {
    const auto got = static_cast<const Stored<type>*>(params.result)[i];
    const auto expected = static_cast<const Stored<type>*>(params.expected)[i];
    if (same_value(got, expected)) return;
    const double want = widen(expected);
    if (type <= Type::float64 && i - guard_elements < params.size && is_finite(want) &&
        fabs(widen(got) - want) <= params.absolute + params.relative * fabs(want)) {
      return;
    }
    atomicAdd(&params.differences->count, u64{1});
    atomicMax(&params.differences->first_inverted, ~i);
  });
}

}  // namespace vicino::kernels
