// A large input is stored only in part, and repeats that part. Of each result, only some elements
// are stored, or if rounding may reorder them, their quantiles.
#include <algorithm>
#include <cfloat>
#include <cmath>
#include <cstring>

#include "cpu/buffer.hpp"
#include "engine/views.hpp"
#include "network/network.hpp"
#include "ops/pointwise/pointwise.hpp"

namespace vicino::network {

Sample::Sample(const Contents& contents)
    : contents(contents), inputs(input_layouts(contents.graph, contents.sample_sizes)) {
  for (int number = 0; TensorView& input : inputs) {
    const TensorView& part = contents.tensors.at(concat("sample.", number++));
    const std::size_t bytes = engine::bytes_of(input);
    const std::size_t period = engine::bytes_of(part);
    if (period == 0 && bytes > 0) fail_value("the file is damaged: its sample is empty");
    input.data = memory.emplace_back(cpu::take_block(bytes + 1)).get();
    for (std::size_t done = 0; done < bytes; done += period)
      std::memcpy(static_cast<char*>(input.data) + done, part.data, std::min(period, bytes - done));
  }
}

std::string Sample::difference(const std::vector<TensorView>& outputs) const {
  for (std::size_t number = 0; number < outputs.size(); ++number) {
    const TensorView& output = outputs[number];
    const auto& [shape, tolerance, hangs_on_choice] = contents.expected[number];
    const std::string& name = contents.output_names[number];
    const TensorView stored(nullptr, output.dtype, shape);
    if (!hangs_on_choice && shape_of(stored) != shape_of(output))
      return concat(name, " has shape ", shape_of(output), ", not ", shape_of(stored));
    std::vector<double> got(element_count(output));
    run(ops::copy_into({got.data(), DType::float64, std::span(output.shape).first(output.rank)},
                       output),
        {});
    const TensorView& result = contents.tensors.at(concat("result.", number));
    const std::span wanted(static_cast<const double*>(result.data), element_count(result));
    const auto step = static_cast<std::size_t>(sample_step(element_count(stored)));
    if (hangs_on_choice) {
      std::ranges::replace_if(got, [](double value) { return std::isnan(value); }, INFINITY);
      std::ranges::sort(got);
    }
    std::size_t wrong = 0;
    for (std::size_t i = 0; i < wanted.size(); ++i) {
      const std::size_t place =
          hangs_on_choice ? (2 * i + 1) * got.size() / (2 * wanted.size()) : i * step;
      const double value = place < got.size() ? got[place] : -DBL_MAX;
      const bool is_same = value == wanted[i] || (std::isnan(value) && std::isnan(wanted[i]));
      // torch rounds to 16 bits more often than the engine, and so may overflow alone.
      const bool overflowed = size_of(output.dtype) == 2 && !std::isfinite(wanted[i]);
      wrong += is_same || overflowed || std::abs(value - wanted[i]) <= tolerance ? 0 : 1;
    }
    // Near a tie, the other choice is as right.
    if (wrong > (hangs_on_choice ? wanted.size() / 2 + 1 : 0))
      return concat(name, " differs by more than ", tolerance, " in ", wrong, " of the ",
                    wanted.size(), " stored elements");
  }
  return "";
}

}  // namespace vicino::network
