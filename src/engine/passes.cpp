#include "engine/passes.hpp"

#include <algorithm>
#include <functional>

#include "base/fail.hpp"

namespace vicino::engine {

Uses::Uses(const Graph& graph)
    : writers_(graph.values.size(), -1),
      readers_(graph.values.size()),
      is_output_(graph.values.size()),
      is_weight_(graph.values.size()) {
  for (const Graph::Input& input : graph.inputs) is_weight_.at(input.value.id) = input.is_weight;
  for (const Graph::Output& output : graph.outputs) is_output_.at(output.value.id) = true;
  for (int number = 0; number < std::ssize(graph.nodes); ++number) {
    const Node& node = graph.nodes[number];
    bool of_weights = node.op != "count";
    for (const Value value : node.reads()) {
      std::vector<int>& readers = readers_.at(value.id);
      if (readers.empty() || readers.back() != number) readers.push_back(number);
      of_weights = of_weights && is_weight(value);
    }
    for (const Value value : node.outputs) {
      writers_.at(value.id) = number;
      is_weight_[value.id] = of_weights && !graph.row_set(value);
    }
  }
}

std::optional<int> Uses::writer(Value value) const {
  return writers_.at(value.id) < 0 ? std::nullopt : std::optional(writers_[value.id]);
}

std::optional<int> Uses::only_reader(Value value) const {
  if (is_output_.at(value.id) || readers(value).size() != 1) return std::nullopt;
  return readers(value)[0];
}

// The nodes keep their order as far as they can, since the model's own frees memory early.
void tidy(Graph& graph) {
  const Uses uses(graph);
  std::map<int, int> finders;
  for (int number = 0; number < std::ssize(graph.nodes); ++number) {
    if (const auto symbol = graph.nodes[number].finds) finders[*symbol] = number;
  }
  const auto sources_of = [&](int number) {
    std::vector<int> sources;
    for (const Value value : graph.nodes[number].reads()) {
      if (const auto writer = uses.writer(value)) sources.push_back(*writer);
    }
    // A fill reads nothing, but the CPU learns its rows from the node that finds them.
    for (const Value value : graph.nodes[number].outputs) {
      const auto finder = finders.find(graph.row_set(value).value_or(-1));
      if (finder != finders.end() && finder->second != number) sources.push_back(finder->second);
    }
    return sources;
  };

  std::vector<bool> is_needed(graph.nodes.size());
  std::vector<int> waiting;
  for (const Graph::Output& output : graph.outputs) {
    if (const auto writer = uses.writer(output.value)) waiting.push_back(*writer);
  }
  while (!waiting.empty()) {
    const int number = waiting.back();
    waiting.pop_back();
    if (!is_needed[number]) std::ranges::copy(sources_of(number), std::back_inserter(waiting));
    is_needed[number] = true;
  }

  std::vector<Node> sorted;
  const std::function<void(int)> place = [&](int number) {
    if (!is_needed[number]) return;
    is_needed[number] = false;
    for (const int source : sources_of(number)) place(source);
    sorted.push_back(std::move(graph.nodes[number]));
  };
  for (int number = 0; number < std::ssize(graph.nodes); ++number) place(number);
  graph.nodes = std::move(sorted);
}

void replace_everywhere(Graph& graph, Value old, Value by) {
  for (Node& node : graph.nodes) node.replace(old, by);
  for (Graph::Output& output : graph.outputs) {
    if (output.value == old) output.value = by;
  }
}

Value add_reshape(Graph& graph, Value x, Shape shape) {
  if (shape == graph.shape(x)) return x;
  return graph.add({"reshape", {{"x", x}}}, graph.dtype(x), std::move(shape));
}

Value add_permute(Graph& graph, Value x, const std::vector<int>& axes) {
  Shape shape;
  for (const int axis : axes) shape.push_back(graph.shape(x).at(axis));
  const std::vector<std::int64_t> wide(axes.begin(), axes.end());
  return graph.add({"permute", {{"x", x}, {"axes", list_of(wide)}}}, graph.dtype(x), shape);
}

Value add_slice(Graph& graph, Value x, int axis, std::int64_t start, std::int64_t length) {
  Shape shape = graph.shape(x);
  shape.at(axis) = graph.size(length);
  const std::int64_t step = 1;
  return graph.add(
      {"slice", {{"x", x}, {"axis", std::int64_t{axis}}, {"start", start}, {"step", step}}},
      graph.dtype(x), shape);
}

Node pointwise(const std::string& expression, const std::vector<Value>& operands,
               const Shape& shape) {
  return {"pointwise",
          {{"expression", expression}, {"operands", list_of(operands)}, {"shape", list_of(shape)}}};
}

std::optional<Value> other_operand(const Graph& graph, const Node& node, const char* code,
                                   Value value) {
  if (node.op != "pointwise" || graph.shape(node.outputs[0]) != graph.shape(value))
    return std::nullopt;
  const std::vector<Value> operands = node.reads();
  const DType type = graph.dtype(value);
  if (operands.size() != 2 || operands[0] == operands[1] ||
      node["expression"].as<std::string>() !=
          concat(type, " operand 0; ", type, " operand 1; ", type, ' ', code, " 0 1"))
    return std::nullopt;
  return operands[operands[0] == value ? 1 : 0];
}

bool is_convolution(const Node& node) {
  return node.op == "conv2d" || node.op == "conv_transpose2d";
}

bool has_only_weights(const Uses& uses, const Node& layer) {
  const Value* bias = layer["bias"].find<Value>();
  return uses.is_weight(layer.value("weight")) && (bias == nullptr || uses.is_weight(*bias)) &&
         layer["affine"].is_none();
}

std::vector<int> axes_of(const Node& permute) {
  std::vector<int> axes;
  for (const Argument& axis : permute["axes"].items())
    axes.push_back(static_cast<int>(axis.as<std::int64_t>()));
  return axes;
}

}  // namespace vicino::engine
