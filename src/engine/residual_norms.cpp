#include <algorithm>

#include "engine/passes.hpp"
#include "ops/residual_norm/residual_norm.hpp"

namespace vicino::engine {
namespace {

// Weights that a later node computes could not be moved to an earlier one.
bool is_norm_of_rows(const Graph& graph, const Uses& uses, const Node& node) {
  if (node.op != "layer_norm") return false;
  const Shape& shape = graph.shape(node.outputs[0]);
  const std::int64_t channels = shape.size() == 2 ? graph.constant(shape[1]).value_or(0) : 0;
  return channels > 0 && channels <= ops::ResidualNorm::max_channels &&
         std::ranges::all_of(node.reads(), [&](Value value) {
           return value == node.value("x") || uses.is_weight(value);
         });
}

}  // namespace

void fuse_residual_norms(Graph& graph, Tally& tally) {
  const Uses uses(graph);
  for (Node& first : graph.nodes) {
    if (!is_norm_of_rows(graph, uses, first)) continue;
    const Value normed = first.outputs[0];
    const std::optional<int> reader = uses.only_reader(normed);
    if (!reader) continue;
    Node& addition = graph.nodes[*reader];
    const std::optional<Value> residual = other_operand(graph, addition, "add", normed);
    if (!residual || graph.shape(*residual) != graph.shape(normed)) continue;
    const Value sum = addition.outputs[0];
    const auto next = std::ranges::find_if(uses.readers(sum), [&](int number) {
      const Node& node = graph.nodes[number];
      return is_norm_of_rows(graph, uses, node) && node.value("x") == sum;
    });
    if (next == uses.readers(sum).end()) continue;
    Node& second = graph.nodes[*next];

    first.op = "residual_norm";
    first.arguments["residual"] = *residual;
    for (const std::string name : {"weight", "bias", "epsilon"})
      first.arguments["next_" + name] = second[name];
    first.arguments["dtype"] = concat(graph.dtype(second.outputs[0]));
    first.outputs = {sum, second.outputs[0]};
    for (Node* taken : {&addition, &second}) *taken = {"unused"};
    ++tally["residual"];
    ++tally["layer norm"];
  }
  tidy(graph);
}

}  // namespace vicino::engine
