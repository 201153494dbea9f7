// The four reductions: in registers, and between warps through shared memory.
#pragma once

#include "balls/collector_params.hpp"
#include "ptx/math.cuh"

namespace vicino::kernels {

template <Reduction reduction, class Value>
struct Reducer {
  static constexpr bool adds = kernels::adds(reduction);

  // The type that atomics combine. Maxima and minima become integer keys, for atomicMax.
  using Shared = Choose<adds, Value, Bits<Value>>;

  VICINO_DEVICE static Value identity() {
    if constexpr (adds) return 0;
    return reduction == Reduction::max ? -infinity<Value>() : infinity<Value>();
  }

  VICINO_DEVICE static Value combine(Value a, Value b) {
    if constexpr (adds) return a + b;
    return reduction == Reduction::max ? max_or_nan(a, b) : min_or_nan(a, b);
  }

  VICINO_DEVICE static Value finish(Value value, int count) {
    if (count == 0) return 0;
    return reduction == Reduction::mean ? value / static_cast<Value>(count) : value;
  }

  VICINO_DEVICE static Shared to_shared(Value value) {
    if constexpr (adds) {
      return value;
    } else {
      if (value != value) return magnitude_mask<Value>;
      const Shared key = flip_negative(bit_cast<Shared>(value));
      return reduction == Reduction::max ? key : ~key;
    }
  }

  VICINO_DEVICE static Value from_shared(Shared shared) {
    if constexpr (adds) {
      return shared;
    } else {
      if (shared == magnitude_mask<Value>) return not_a_number<Value>();
      return bit_cast<Value>(flip_negative(reduction == Reduction::max ? shared : ~shared));
    }
  }

  VICINO_DEVICE static void combine_into(Shared* shared, Value value) {
    if constexpr (adds) {
      atomicAdd(shared, value);
    } else {
      atomicMax(shared, to_shared(value));
    }
  }

 private:
  // Maps a float's bits to an integer of the same order, and back.
  VICINO_DEVICE static Bits<Value> flip_negative(Bits<Value> bits) {
    return bits < 0 ? bits ^ magnitude_mask<Value> : bits;
  }
};

}  // namespace vicino::kernels
