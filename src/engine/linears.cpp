// L (W x + b) + c = (L W) x + (L b + c), and both new terms depend on weights alone.
#include <algorithm>
#include <utility>

#include "engine/passes.hpp"

namespace vicino::engine {
namespace {

// With more filters, the convolution would do more work for each of its taps.
bool may_fold(const Graph& graph, const Uses& uses, const Node& conv, const Node& linear) {
  if (linear.op != "linear" || linear.value("x") != conv.outputs[0]) return false;
  const auto is_fixed = [&](Size size) { return graph.constant(size).has_value(); };
  const Shape& matrix = graph.shape(linear.value("weight"));
  const auto is_linear = [&](const Node& layer) {
    return has_only_weights(uses, layer) && layer["residual"].is_none() &&
           layer["activation"].is_none();
  };
  return is_linear(conv) && is_linear(linear) &&
         std::ranges::all_of(graph.shape(conv.value("weight")), is_fixed) &&
         is_fixed(matrix.at(0)) && graph.constant(matrix[0]) <= graph.constant(matrix.at(1));
}

// The convolution that gives the linear layer's result.
Node folded(Graph& graph, Node conv, const Node& linear) {
  const Value matrix = linear.value("weight");
  const Value weight = conv.value("weight");
  const DType type = graph.dtype(weight);
  const Shape shape = graph.shape(weight);  // filters, taps and channels
  const Size filters = graph.shape(matrix)[0];
  const Size depth =
      graph.size(graph.constant(shape.at(1)).value_or(0) * graph.constant(shape.at(2)).value_or(0));
  const Value columns = add_permute(graph, add_reshape(graph, weight, {shape[0], depth}), {1, 0});
  const Value product =
      graph.add({"linear", {{"x", matrix}, {"weight", columns}}}, type, {filters, depth});
  conv.arguments["weight"] = add_reshape(graph, product, {filters, shape[1], shape[2]});
  if (conv["bias"].is_none()) {
    conv.arguments["bias"] = linear["bias"];
  } else {
    const Size one = graph.size(1);
    Node of_bias = linear;
    of_bias.arguments["x"] = add_reshape(graph, conv.value("bias"), {one, shape[0]});
    of_bias.outputs = {};
    conv.arguments["bias"] =
        add_reshape(graph, graph.add(of_bias, type, {one, filters}), {filters});
  }
  conv.outputs = linear.outputs;
  return conv;
}

}  // namespace

void fold_linears(Graph& graph, Tally& tally) {
  const Uses uses(graph);
  const std::size_t count = graph.nodes.size();
  for (std::size_t number = 0; number < count; ++number) {
    const Node& conv = graph.nodes[number];
    if (conv.op != "sparse_conv") continue;
    const std::optional<int> reader = uses.only_reader(conv.outputs[0]);
    if (!reader || !may_fold(graph, uses, conv, graph.nodes[*reader])) continue;
    Node whole = folded(graph, conv, std::exchange(graph.nodes[*reader], {"unused"}));
    graph.nodes[number] = std::move(whole);
    ++tally["linear layer"];
  }
  tidy(graph);
}

}  // namespace vicino::engine
