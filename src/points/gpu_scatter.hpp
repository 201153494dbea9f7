// Sums that a GPU's threads add to at once, as gradients are.
#pragma once

#include "call/prepared.hpp"
#include "gather/scatter.hpp"
#include "sparse/clear.hpp"

namespace vicino {

using SumsFor = std::function<kernels::ScatterParams(const Buffers&)>;
using ArraysFor = std::function<std::array<kernels::ClearParams::Array, 2>(const Buffers&)>;

// The sums are then the call's output itself.
inline bool is_in_place(kernels::ScatterConfig config) {
  return !config.reproducible && size_of(config.type) >= 4;
}

// Clears a sum for each element of the call's first output, and has `add_terms` add its launches
// once (twice for reproducible sums). No sum has more than `terms` terms. The launch that
// clears them also clears the `others`.
SumsFor add_sums(Prepared& call, kernels::ScatterConfig config, kernels::i64 terms,
                 const std::function<void(const SumsFor&)>& add_terms,
                 const ArraysFor& others = {});

// The same for `elements` sums in the workspace.
SumsFor add_scratch_sums(Prepared& call, kernels::ScatterConfig config, kernels::i64 elements,
                         kernels::i64 terms, const std::function<void(const SumsFor&)>& add_terms);

// As `add_sums`, and writes that output.
void add_scatter(Prepared& call, kernels::ScatterConfig config, kernels::i64 terms,
                 const std::function<void(const SumsFor&)>& add_terms);

}  // namespace vicino
