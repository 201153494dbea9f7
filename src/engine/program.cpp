#include "engine/program.hpp"

#include <algorithm>

#include "engine/views.hpp"

namespace vicino::engine {
namespace {

Graph after_passes(Graph graph, Device device, Tally& fused) {
  tidy(graph);
  fuse_epilogues(graph, fused);
  expand_to_pointwise(graph, device.is_cuda());
  take_casts(graph, fused);
  fuse_residual_norms(graph, fused);
  fuse_narrow_blocks(graph, fused);
  fuse_pointwise(graph, fused);
  for (const Node& node : graph.nodes) {
    const OperatorEntry* entry = find_operator(node.op);
    for (const auto& [name, argument] : node.arguments) {
      if (entry != nullptr && !entry->has(name)) fail_value(node.op, " has no argument ", name);
    }
  }
  return graph;
}

std::string name_of(const Graph& graph, std::size_t input) {
  const std::string& name = graph.inputs[input].name;
  return name.empty() ? concat("input ", input) : name;
}

}  // namespace

Program::Program(Graph source, Device device, bool has_fixed_weights)
    : device(device),
      has_fixed_weights(has_fixed_weights),
      graph(after_passes(std::move(source), device, fused)),
      uses(graph) {
  for (int input = 0; input < std::ssize(graph.inputs); ++input) {
    const Shape& shape = graph.shape(graph.inputs[input].value);
    for (int axis = 0; axis < std::ssize(shape); ++axis) {
      if (const auto symbol = graph.symbol(shape[axis]))
        symbolic_axes_.push_back({input, axis, *symbol});
    }
  }
}

std::vector<std::int64_t> Program::bind(std::span<const TensorView> inputs,
                                        std::span<const std::int64_t> numbers,
                                        std::span<const std::int64_t> max_rows) const {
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
    check_size(symbol, size, max_rows);
    if (symbols[symbol] == size) continue;
    throw Refusal(concat(name_of(graph, input), " has shape ", shape_of(inputs[input]),
                         "; its axis ", axis, " must be ", symbols[symbol],
                         ", to match an earlier input"));
  }
  return symbols;
}

Tally Program::operators() const {
  Tally tally;
  for (const Node& node : graph.nodes) {
    if (find_operator(node.op) != nullptr) ++tally[node.op];
  }
  return tally;
}

std::string Program::origin_of(int symbol) const {
  if (const auto axis = std::ranges::find(symbolic_axes_, symbol, &Axis::symbol);
      axis != symbolic_axes_.end())
    return name_of(graph, axis->input);
  const auto node = std::ranges::find(graph.nodes, symbol, &Node::finds);
  if (node == graph.nodes.end()) return "a size";
  return concat("the result of ", node->op, node->module.empty() ? "" : " in ", node->module);
}

void Program::check_size(int symbol, std::int64_t size,
                         std::span<const std::int64_t> max_rows) const {
  const Symbol& range = graph.symbols.at(symbol);
  if (size < range.least || size > range.most) {
    throw Refusal(concat(origin_of(symbol), " has ", size, " rows, but the model was traced for ",
                         size < range.least ? "at least " : "at most ",
                         std::clamp(size, range.least, range.most)));
  }
  if (size == 1 && !range.may_be_one) {
    throw Refusal(
        concat(origin_of(symbol), " has 1 row, and the model's squeeze would drop that ",
               "axis, or it would write to a view where it now writes to a copy; name the ",
               "axis to drop, or call clone() in place of contiguous()"));
  }
  if (!max_rows.empty() && size > max_rows[symbol]) {
    throw Refusal(concat(origin_of(symbol), " has ", size, " rows, but max_rows allows ",
                         max_rows[symbol], "; raise that, or leave it out"));
  }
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
    if (has_type_and_shape(came, needed) && came.device == device) continue;
    throw Refusal(concat(name_of(graph, number), " is ", came.dtype, ' ', shape_of(came), " on ",
                         came.device, "; it must be ", needed.dtype, ' ', shape_of(needed), " on ",
                         device));
  }
}

}  // namespace vicino::engine
