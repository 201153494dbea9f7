#include "engine/program.hpp"

namespace vicino::engine {
namespace {

Graph after_passes(Graph graph, Device device, Tally& fused) {
  tidy(graph);
  fuse_epilogues(graph, fused);
  expand_to_pointwise(graph, device.is_cuda());
  fuse_pointwise(graph, fused);
  for (const Node& node : graph.nodes) {
    const OperatorEntry* entry = find_operator(node.op);
    for (const auto& [name, argument] : node.arguments) {
      if (entry != nullptr && !entry->has(name)) fail_value(node.op, " has no argument ", name);
    }
  }
  return graph;
}

}  // namespace

Program::Program(Graph source, Device device)
    : device(device), graph(after_passes(std::move(source), device, fused)), uses(graph) {
  for (int input = 0; input < std::ssize(graph.inputs); ++input) {
    const Shape& shape = graph.shape(graph.inputs[input].value);
    for (int axis = 0; axis < std::ssize(shape); ++axis) {
      if (const auto symbol = graph.symbol(shape[axis]))
        symbolic_axes_.push_back({input, axis, *symbol});
    }
  }
}

std::vector<std::int64_t> Program::bind(std::span<const TensorView> inputs,
                                        std::span<const std::int64_t> numbers) const {
  if (inputs.size() != graph.inputs.size() || numbers.size() != graph.numbers.size()) {
    throw Refusal(concat("it got ", inputs.size(), " tensors and ", numbers.size(),
                         " integers, and needs ", graph.inputs.size(), " and ",
                         graph.numbers.size()));
  }
  std::vector<std::int64_t> symbols(graph.symbols.size(), unknown);
  for (std::size_t i = 0; i < numbers.size(); ++i) symbols.at(graph.numbers[i]) = numbers[i];
  for (const auto& [input, axis, symbol] : symbolic_axes_) {
    const std::int64_t size = inputs[input].shape.at(axis);
    if (symbols.at(symbol) == unknown) symbols[symbol] = size;
    if (symbols[symbol] == size) continue;
    throw Refusal(concat("input ", input, " has shape ", shape_of(inputs[input]), "; its axis ", axis,
                         " must be ", symbols[symbol], ", to match an earlier input"));
  }
  return symbols;
}

void Program::check(std::span<const TensorView> inputs,
                    std::span<const std::int64_t> symbols) const {
  const std::vector<std::int64_t> sizes = evaluate(graph, symbols);
  for (std::size_t number = 0; number < inputs.size(); ++number) {
    const Value value = graph.inputs[number].value;
    TensorView needed;
    needed.dtype = graph.dtype(value);
    for (const Size size : graph.shape(value)) needed.shape.at(needed.rank++) = sizes[size.id];
    const TensorView& came = inputs[number];
    if (came.dtype == needed.dtype && came.rank == needed.rank && came.device == device &&
        std::equal(came.shape.begin(), came.shape.begin() + came.rank, needed.shape.begin()))
      continue;
    throw Refusal(concat("input ", number, " is ", came.dtype, ' ', shape_of(came), " on ",
                         came.device, "; it must be ", needed.dtype, ' ', shape_of(needed), " on ",
                         device));
  }
}

}  // namespace vicino::engine
