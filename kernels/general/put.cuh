// Writes x at the indices. An index out of range changes nothing.
#pragma once

#include "general/indexing.cuh"
#include "ptx/atomic.cuh"

namespace vicino::kernels {

// Over the positions alone, before a Put that replaces.
template <IndexingConfig config>
VICINO_DEVICE void claim_slots(const IndexingParams& params) {
  with_place<config>(params, [&](const int* offsets, IndexTensors::Place place) {
    if (place.is_valid) atomicMax(params.winners + place.slot, offsets[IndexTrack::position]);
  });
}

// Unless it replaces, `params.x` has the computed type.
template <IndexingConfig config>
VICINO_DEVICE void put(const IndexingParams& params) {
  with_place<config>(params, [&](const int* offsets, IndexTensors::Place place) {
    if (!place.is_valid) return;
    const auto run = run_at<config>(params.other, offsets[IndexTrack::other]);
    if constexpr (config.kind == PutKind::replace) {
      if (params.winners[place.slot] == offsets[IndexTrack::position])
        run_at<config>(params.x, place.offset) = run;
    } else {
      using Value = Computed<config.type>;
      using Word = Choose<sizeof(Value) == 8, u64, u32>;
      Value* to = static_cast<Value*>(params.x) + place.offset;
      if constexpr (config.kind != PutKind::sum) {
        // The target moves only one way, so a value that loses to an old one needs no atomic.
        const auto better = [&](Value held) {
          return extremum<config.kind == PutKind::max>(held, run[0]);
        };
        const Value seen = *const_cast<volatile Value*>(to);
        if (bit_cast<Word>(better(seen)) != bit_cast<Word>(seen)) atomic_update<Word>(to, better);
      } else if constexpr (same<Value, float>) {
        Pack<float, config.width> terms;
        VICINO_UNROLL
        for (int i = 0; i < config.width; ++i) terms.at[i] = run[i];
        if constexpr (config.width == 1) atomic_add(to, terms.at[0]);
        if constexpr (config.width > 1) atomic_add(reinterpret_cast<decltype(terms)*>(to), terms);
      } else {
        using Sum = Choose<is_real<Value>, Value, Word>;
        atomicAdd(reinterpret_cast<Sum*>(to), static_cast<Sum>(run[0]));
      }
    }
  });
}

}  // namespace vicino::kernels
