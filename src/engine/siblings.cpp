#include <algorithm>

#include "base/fail.hpp"
#include "engine/passes.hpp"

namespace vicino::engine {
namespace {

constexpr std::size_t fewest_siblings = 4;  // fewer run as well side by side
constexpr std::int64_t whole_chunks = 8;    // filters, so that each part stays aligned
constexpr std::int64_t narrow_filters = 8;  // the most of a group that has a kernel of its own

// Its constants. All values look alike.
std::string summary_of(const Argument& argument) {
  const auto text_of = []<class T>(const T& item) -> std::string {
    if constexpr (std::is_same_v<T, std::vector<Argument>>) {
      std::string text;
      for (const Argument& one : item) text += summary_of(one);
      return text;
    } else if constexpr (std::is_same_v<T, Size>) {
      return concat('#', item.id);
    } else if constexpr (std::is_arithmetic_v<T> || std::is_same_v<T, std::string>) {
      return concat(',', item);
    } else {
      return "";
    }
  };
  return std::visit(text_of, static_cast<const Argument::variant&>(argument));
}

// What two layers must share to be one.
std::string signature_of(const Graph& graph, const Node& conv) {
  std::string text;
  for (const Size size : std::span(graph.shape(conv.value("weight"))).subspan(1))
    text += concat(size.id, ' ');
  for (const auto& [name, argument] : conv.arguments)
    text += concat(name, summary_of(argument), ' ');
  return text;
}

std::int64_t filters_of(const Graph& graph, const Node& conv) {
  return graph.constant(graph.shape(conv.value("weight")).at(0)).value_or(0);
}

bool may_merge(const Graph& graph, const Uses& uses, const Node& node) {
  const auto is_fixed = [&](Value value) {
    return value == node.value("x") || uses.is_weight(value);
  };
  return node.op == "conv2d" && node["residual"].is_none() && filters_of(graph, node) > 0 &&
         graph.shape(node.outputs[0]).size() == 4 && std::ranges::all_of(node.reads(), is_fixed) &&
         (node["groups"].is_none() || node.integer("groups") == 1);
}

// Each part is padded with zeros to `least` along the axis.
Value joined(Graph& graph, const std::vector<Node>& layers, const char* name, int axis,
             std::int64_t least) {
  std::vector<Value> parts;
  std::int64_t total = 0;
  Shape shape = graph.shape(layers[0].value(name));
  const DType type = graph.dtype(layers[0].value(name));
  for (const Node& layer : layers) {
    const std::int64_t filters = filters_of(graph, layer);
    parts.push_back(layer.value(name));
    total += std::max(filters, least);
    if (filters >= least) continue;
    shape.at(axis) = graph.size(least - filters);
    parts.push_back(graph.add(pointwise(concat(type, " number 0"), {}, shape), type, shape));
  }
  shape.at(axis) = graph.size(total);
  return graph.add({"concatenate", {{"parts", list_of(parts)}, {"axis", std::int64_t{axis}}}}, type,
                   shape);
}

// Returns the result of the one layer. Each of the old results becomes a slice of it.
Value merge(Graph& graph, const std::vector<int>& numbers, Value x, bool as_groups) {
  std::vector<Node> layers;
  std::int64_t least = 0;
  for (const int number : numbers) {
    layers.push_back(graph.nodes[number]);
    if (as_groups) least = std::max(least, filters_of(graph, layers.back()));
  }
  Node whole = layers[0];
  whole.arguments["x"] = x;
  if (as_groups) whole.arguments["groups"] = std::ssize(layers);
  for (const auto& [name, axis] : {std::pair("weight", 0), {"bias", 0}, {"affine", 1}}) {
    if (!whole[name].is_none()) whole.arguments[name] = joined(graph, layers, name, axis, least);
  }
  Shape shape = graph.shape(whole.outputs[0]);
  shape[1] = graph.shape(whole.value("weight"))[0];
  const Value out = graph.add(whole, graph.dtype(x), shape);
  std::int64_t first = 0;
  for (const Node& layer : layers) {
    const std::int64_t filters = filters_of(graph, layer);
    replace_everywhere(graph, layer.outputs[0], add_slice(graph, out, 1, first, filters));
    first += std::max(filters, least);
  }
  return out;
}

// The narrow layers that read these, if there is just one for each and all are alike.
std::vector<int> next_layers(const Graph& graph, const Uses& uses,
                             const std::vector<int>& numbers) {
  std::vector<int> found;
  for (const int number : numbers) {
    const std::optional<int> reader = uses.only_reader(graph.nodes[number].outputs[0]);
    if (!reader) return {};
    const Node& next = graph.nodes[found.emplace_back(*reader)];
    if (!may_merge(graph, uses, next) || filters_of(graph, next) > narrow_filters ||
        !next["affine"].is_none() ||
        signature_of(graph, next) != signature_of(graph, graph.nodes[found[0]]))
      return {};
  }
  return found;
}

bool merge_one_family(Graph& graph, Tally& tally) {
  const Uses uses(graph);
  std::map<std::pair<Value, std::string>, std::vector<int>> families;
  for (int number = 0; number < std::ssize(graph.nodes); ++number) {
    const Node& node = graph.nodes[number];
    if (may_merge(graph, uses, node) && filters_of(graph, node) % whole_chunks == 0)
      families[{node.value("x"), signature_of(graph, node)}].push_back(number);
  }
  for (const auto& [key, numbers] : families) {
    if (numbers.size() < fewest_siblings) continue;
    const std::vector<int> next = next_layers(graph, uses, numbers);
    const Value whole = merge(graph, numbers, key.first, false);
    if (!next.empty()) merge(graph, next, whole, true);
    tally["sibling convolution"] += static_cast<int>(numbers.size() + next.size());
    tidy(graph);
    return true;
  }
  return false;
}

}  // namespace

void merge_siblings(Graph& graph, Tally& tally) {
  while (merge_one_family(graph, tally)) {
  }
}

}  // namespace vicino::engine
