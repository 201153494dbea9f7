// The passes on pointwise nodes.
#include <algorithm>

#include "base/fail.hpp"
#include "engine/passes.hpp"
#include "ops/pointwise/expression.hpp"

namespace vicino::engine {
namespace {

using kernels::Code;

std::string expression_for(const Node& activation, DType type) {
  const auto& name = activation["activation"].as<std::string>();
  const std::string start = concat(type, " operand 0; ", type, ' ');
  if (name == "relu6") return concat(start, "relu 0; ", type, " number 6; ", type, " minimum 1 2");
  if (name != "leaky_relu") return start + name + " 0";
  return concat(start, "number 0; bool less 0 1; ", type, " number ",
                activation["negative_slope"].as<double>(), "; ", type, " mul 0 3; ", type,
                " where 2 4 0");
}

// A pointwise node, as it is put together from others.
class Fused {
 public:
  // Appends a node's instructions, and returns the number of the last. Where it would read `inner`,
  // it reads that instruction instead.
  int append(const Node& node, Value inner = {}, int instead = -1) {
    std::vector<int> places;
    for (ops::Instruction step : ops::parse_expression(node["expression"].as<std::string>())) {
      for (int& input : step.inputs) input = input < 0 ? input : places[input];
      if (step.code == Code::operand) {
        const Value operand = node["operands"].items().at(step.which).as<Value>();
        if (operand == inner) {
          places.push_back(instead);
          continue;
        }
        step.which = place_of(operands_, operand);
      } else if (step.code == Code::size) {
        step.which = place_of(sizes_, node["sizes"].items().at(step.which).as<Size>());
      }
      // Numbers are not shared, so that their values never choose the kernel.
      if (step.code == Code::number) steps_.push_back(step);
      places.push_back(step.code == Code::number ? static_cast<int>(steps_.size()) - 1
                                                 : place_of(steps_, step));
    }
    return places.back();
  }

  bool fits(int result) const {
    const auto numbers = std::ranges::count(steps_, Code::number, &ops::Instruction::code);
    return result + 1 == std::ssize(steps_) && std::ssize(steps_) <= ops::max_instructions &&
           std::ssize(operands_) <= ops::max_operands && std::ssize(sizes_) <= ops::max_sizes &&
           numbers <= ops::max_numbers;
  }

  void write(Node& node) const {
    node.arguments["expression"] = ops::text_of(steps_);
    node.arguments["operands"] = list_of(operands_);
    node.arguments["sizes"] = list_of(sizes_);
  }

 private:
  template <class T>
  static int place_of(std::vector<T>& all, const T& item) {
    const auto place = std::ranges::find(all, item) - all.begin();
    if (place == std::ssize(all)) all.push_back(item);
    return static_cast<int>(place);
  }

  ops::Expression steps_;
  std::vector<Value> operands_;
  std::vector<Size> sizes_;
};

// The value that a node only converts to another type.
std::optional<Value> cast_by(const Graph& graph, const Node& node) {
  if (node.op != "pointwise") return std::nullopt;
  const ops::Expression steps = ops::parse_expression(node["expression"].as<std::string>());
  if (steps.size() != 2 || steps[0].code != Code::operand || steps[1].code != Code::cast)
    return std::nullopt;
  const Value source = node.reads()[0];
  const bool is_plain = is_floating(steps[0].type) && is_floating(steps[1].type) &&
                        graph.shape(source) == graph.shape(node.outputs[0]);
  return is_plain ? std::optional(source) : std::nullopt;
}

}  // namespace

void expand_to_pointwise(Graph& graph, bool on_gpu) {
  for (Node& node : graph.nodes) {
    if (node.op != "activation" && node.op != "mask") continue;
    const Value x = node.value("x");
    const DType type = graph.dtype(x);
    Node expanded{"reshape", {{"x", x}}};
    if (node.op == "activation") {
      expanded = pointwise(expression_for(node, type), {x}, graph.shape(x));
    } else if (on_gpu) {
      expanded = pointwise(
          concat(type, " operand 0; int32 operand 1; int64 cast 1; int64 index 0; bool less 3 2; ",
                 type, " number ", node["fill"].as<double>(), "; ", type, " where 4 0 5"),
          {x, node.value("count")}, graph.shape(x));
    }
    node.op = expanded.op;
    node.arguments = std::move(expanded.arguments);
  }
  tidy(graph);
}

void take_casts(Graph& graph, Tally& tally) {
  const Uses uses(graph);
  for (Node& node : graph.nodes) {
    if (node.op != "layer_norm" && node.op != "softmax") continue;
    if (graph.dtype(node.outputs[0]) != DType::float32) continue;
    if (const auto writer = uses.writer(node.value("x"))) {
      const std::optional<Value> source = cast_by(graph, graph.nodes[*writer]);
      if (source && size_of(graph.dtype(*source)) == 2) node.arguments["x"] = *source;
    }
    if (const auto reader = uses.only_reader(node.outputs[0])) {
      Node& after = graph.nodes[*reader];
      if (cast_by(graph, after) && size_of(graph.dtype(after.outputs[0])) == 2) {
        std::swap(node.outputs, after.outputs);
        after.op = "unused";
        ++tally["pointwise"];
      }
    }
    node.arguments["dtype"] = concat(graph.dtype(node.outputs[0]));
  }
  tidy(graph);
}

void fuse_pointwise(Graph& graph, Tally& tally) {
  const Uses uses(graph);
  for (Node& node : graph.nodes) {
    if (node.op != "pointwise") continue;
    for (const Value operand : node.reads()) {
      const std::optional<int> writer = uses.writer(operand);
      if (!writer || !uses.only_reader(operand) || graph.nodes[*writer].op != "pointwise") continue;
      // A smaller value would be computed again for each element that it is broadcast to.
      if (graph.shape(operand) != graph.shape(node.outputs[0])) continue;
      if (std::ranges::count(node.reads(), operand) == 0) continue;
      Fused fused;
      if (!fused.fits(fused.append(node, operand, fused.append(graph.nodes[*writer])))) continue;
      fused.write(node);
      ++tally["pointwise"];
    }
  }
  tidy(graph);
}

}  // namespace vicino::engine
