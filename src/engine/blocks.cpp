// The passes on a transformer's blocks.
#include <algorithm>

#include "engine/passes.hpp"
#include "ops/narrow_block/narrow_block.hpp"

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

// The nodes of one block, which a fused node replaces.
class BlockFuser {
 public:
  BlockFuser(Graph& graph, Tally& tally) : graph_(graph), uses_(graph), tally_(tally) {}

  void fuse_head(Node& norms) {
    if (norms.op != "residual_norm" || !is_in_float16(norms)) return;
    Node* wide = layer_after(norms.outputs[1]);
    if (wide == nullptr || !(*wide)["residual"].is_none() || !(*wide)["activation"].is_none() ||
        !is_narrow(*wide))
      return;
    norms.op = "block_head";
    take(norms, "wide_", *wide);
    norms.outputs[1] = wide->outputs[0];
    *wide = {"unused"};
    ++tally_["linear layer"];
  }

  void fuse_tail(Node& projection) {
    if (!is_plain_layer(projection) || projection["residual"].is_none() ||
        !projection["activation"].is_none())
      return;
    const Value sum = projection.outputs[0];
    const std::vector<int>& readers = uses_.readers(sum);
    if (readers.size() != 2 || uses_.is_output(sum)) return;
    Node& norm = graph_.nodes[readers[0]];
    if (!is_norm_of_rows(graph_, uses_, norm) || norm.value("x") != sum || !is_in_float16(norm))
      return;
    Node* wide = layer_after(norm.outputs[0]);
    if (wide == nullptr || !(*wide)["residual"].is_none() || !is_narrow(*wide)) return;
    Node* back = layer_after(wide->outputs[0]);
    if (back != &graph_.nodes[readers[1]] || !(*back)["activation"].is_none() ||
        (*back)["residual"].is_none() || back->value("residual") != sum ||
        graph_.shape(projection.value("x")) != graph_.shape(sum))
      return;

    Node tail{"block_tail", {}, back->outputs, projection.module};
    tail.arguments = {{"x", projection["x"]},
                      {"residual", projection["residual"]},
                      {"epsilon", norm["epsilon"]},
                      {"activation", (*wide)["activation"]},
                      {"negative_slope", (*wide)["negative_slope"]}};
    take(tail, "", projection);
    take(tail, "norm_", norm);
    take(tail, "wide_", *wide);
    take(tail, "back_", *back);
    for (Node* taken : {&norm, wide, back}) *taken = {"unused"};
    projection = std::move(tail);
    ++tally_["layer norm"];
    tally_["linear layer"] += 2;
  }

 private:
  static void take(Node& fused, const std::string& prefix, const Node& layer) {
    for (const char* name : {"weight", "bias"}) fused.arguments[prefix + name] = layer[name];
  }

  bool is_in_float16(const Node& node) const {
    const auto is_half = [&](Value value) { return graph_.dtype(value) == DType::float16; };
    return std::ranges::all_of(node.reads(), is_half) && std::ranges::all_of(node.outputs, is_half);
  }

  bool is_plain_layer(const Node& node) const {
    return node.op == "linear" && is_in_float16(node) && has_only_weights(uses_, node);
  }

  // The linear layer that alone reads it, as its input.
  Node* layer_after(Value value) const {
    const std::optional<int> reader = uses_.only_reader(value);
    Node* node = reader ? &graph_.nodes[*reader] : nullptr;
    return node != nullptr && is_plain_layer(*node) && node->value("x") == value ? node : nullptr;
  }

  bool is_narrow(const Node& layer) const {
    const Shape& shape = graph_.shape(layer.value("weight"));
    return ops::is_narrow_block(DType::float16, graph_.constant(shape.at(1)).value_or(0),
                                graph_.constant(shape[0]).value_or(0));
  }

  Graph& graph_;
  const Uses uses_;
  Tally& tally_;
};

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

void fuse_narrow_blocks(Graph& graph, Tally& tally) {
  BlockFuser fuser(graph, tally);
  for (Node& node : graph.nodes) {
    fuser.fuse_head(node);
    fuser.fuse_tail(node);
  }
  tidy(graph);
}

}  // namespace vicino::engine
