// Which kernels a GPU needs depends on its multiprocessors and on a frame's sizes. So the graph is
// planned for a large and a small GPU of the architecture, and for frames from empty to far larger
// than the example. Convolutions also bring a plain tile, which serves whatever else comes.
#include <algorithm>

#include "engine/capacities.hpp"
#include "engine/gpu_plan.hpp"
#include "network/network.hpp"

namespace vicino::network {
namespace {

using namespace engine;

constexpr std::array shares{1.0, 0.0, 1.0 / 64, 1.0 / 8, 8.0};  // of the example's rows

// `spare` rows of each input's row set stay empty, which can change the kernel that copies it.
void plan(const Contents& contents, const Folded& folded, std::vector<std::int64_t> symbols,
          int spare, Survey& survey) {
  const Graph& graph = contents.graph;
  std::vector<std::int64_t> rows = symbols;
  for (std::size_t symbol = 0; symbol < symbols.size(); ++symbol) {
    if (!graph.symbols[symbol].padded) continue;
    symbols[symbol] = in_whole_tiles(symbols[symbol] + 1);
    rows[symbol] = symbols[symbol] - spare;
  }
  std::vector<TensorView> inputs = input_layouts(graph, rows);
  std::ranges::copy(folded.weights, std::back_inserter(inputs));
  for (TensorView& input : inputs) {
    input.data = std::bit_cast<void*>(std::uintptr_t{256});
    input.device = folded.program->device;
  }
  const GpuPlan planned(*folded.program, symbols, inputs, nullptr, &survey);
}

}  // namespace

cuda::Bundle compile_for(const Contents& contents, int arch,
                         const std::function<void(int, int)>& progress) {
  const Folded folded(contents, Device::cuda());
  Survey survey{limits_of(arch)};
  const std::vector<int> varying = limited_symbols(contents.graph);
  for (const double share : shares) {
    std::vector<std::int64_t> symbols = contents.example_sizes;
    for (const int symbol : varying) {
      const Symbol& range = contents.graph.symbols[symbol];
      const auto rows = static_cast<std::int64_t>(1.25 * share * symbols[symbol]);
      if (range.padded || share != 1) symbols[symbol] = std::clamp(rows, range.least, range.most);
    }
    try {
      // Rows that are a multiple of 16, 4 or 2, an odd number, and in the smallest frame just one.
      for (const int spare : share == 0 ? std::vector{0, 4, 2, 1, 127} : std::vector{1})
        plan(contents, folded, symbols, spare, survey);
    } catch (const Refusal&) {
      if (share == 1) throw;  // other frames may be past an operator's limits
    }
  }
  if (const auto limits = limits_for(contents, contents.max_rows); !limits.empty()) {
    std::vector<std::int64_t> largest = limits;
    for (std::size_t symbol = 0; symbol < largest.size(); ++symbol)
      largest[symbol] -= contents.graph.symbols[symbol].padded ? 1 : 0;
    plan(contents, folded, largest, 1, survey);
  }
  survey.limits.multiprocessors = std::max(survey.limits.multiprocessors / 4, 4);
  plan(contents, folded, contents.example_sizes, 1, survey);
  return cuda::Bundle::make({survey.sources.begin(), survey.sources.end()}, arch, progress);
}

}  // namespace vicino::network
