#include "points/gpu_scatter.hpp"

#include <bit>

#include "voxels/sites.hpp"

namespace vicino {

using namespace kernels;

namespace {

SumsFor add_passes(Prepared& call, ScatterConfig config, i64 elements, bool in_place, i64 terms,
                   const std::function<void(const SumsFor&)>& add_terms,
                   const ArraysFor& others = {}) {
  const std::size_t sums =
      call.reserve(in_place ? 0 : elements,
                   config.reproducible ? sizeof(double) * config.parts() : sizeof(float));
  const std::size_t exponents = call.reserve(config.reproducible ? elements : 0, sizeof(int));
  const std::size_t bytes = in_place ? elements * size_of(config.type) : call.workspace - sums;
  const auto pass = [=](bool measuring) {
    return [=](const Buffers& buffers) {
      return ScatterParams{.sums = in_place ? buffers.output(0) : buffers.scratch(sums),
                           .exponents = buffers.scratch<int>(exponents),
                           .headroom = static_cast<int>(std::bit_width(u64(terms | 1))) + 1,
                           .measuring = measuring,
                           .out = buffers.output(0),
                           .elements = elements};
    };
  };

  ops::add_clearing(call, bytes, [=](const Buffers& buffers) {
    const auto [first, second] = others ? others(buffers) : ArraysFor::result_type{};
    return ClearParams{{first, second, ops::cleared(pass(false)(buffers).sums, bytes, 0)}};
  });
  if (config.reproducible) add_terms(pass(true));
  add_terms(pass(false));
  return pass(false);
}

}  // namespace

SumsFor add_sums(Prepared& call, ScatterConfig config, i64 terms,
                 const std::function<void(const SumsFor&)>& add_terms, const ArraysFor& others) {
  return add_passes(call, config, element_count(call.outputs[0]), is_in_place(config), terms,
                    add_terms, others);
}

SumsFor add_scratch_sums(Prepared& call, ScatterConfig config, i64 elements, i64 terms,
                         const std::function<void(const SumsFor&)>& add_terms) {
  return add_passes(call, config, elements, false, terms, add_terms);
}

void add_scatter(Prepared& call, ScatterConfig config, i64 terms,
                 const std::function<void(const SumsFor&)>& add_terms) {
  const SumsFor sums = add_sums(call, config, terms, add_terms);
  if (is_in_place(config)) return;
  const i64 elements = element_count(call.outputs[0]);
  const i64 blocks = std::min(ceil_div<i64>(elements, finish_threads), i64{1} << 16);
  call.launch({instantiate("gather/scatter.cuh", config, "ScatterParams",
                           {{"finish_sums", finish_threads}})},
              {static_cast<int>(blocks), finish_threads}, sums);
}

}  // namespace vicino
