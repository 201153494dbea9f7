#include <algorithm>
#include <utility>

#include "cpu/buffer.hpp"
#include "engine/views.hpp"
#include "network/network.hpp"

namespace vicino::network {
namespace {

using namespace engine;

constexpr std::size_t alignment = 256;

bool is_constant(const Graph& graph, const Argument& argument) {
  if (const auto* size = argument.find<Size>()) return graph.constant(*size).has_value();
  const auto* items = argument.find<std::vector<Argument>>();
  return items == nullptr || std::ranges::all_of(*items, [&](const Argument& item) {
           return is_constant(graph, item);
         });
}

// For each value, whether it is computed at load.
std::vector<bool> foldable_values(const Graph& graph) {
  std::vector<bool> is_foldable(graph.values.size());
  for (const Graph::Input& input : graph.inputs) is_foldable[input.value.id] = input.is_weight;
  // The last view of an affine stays, since it keeps both rows aligned.
  std::set<Value> affines;
  for (const Node& node : graph.nodes) {
    if (const auto* affine = node["affine"].find<Value>()) affines.insert(*affine);
  }
  const auto has_fixed_shape = [&](Value value) {
    const std::optional<Shape>& shape = graph.values[value.id].shape;
    return shape && is_constant(graph, list_of(*shape));
  };
  for (const Node& node : graph.nodes) {
    const bool folds =
        node.op != "expand" && node.op != "count" &&
        (node.op != "slice" || !affines.contains(node.outputs[0])) &&
        std::ranges::all_of(node.outputs, has_fixed_shape) &&
        std::ranges::all_of(node.reads(),
                            [&](Value value) -> bool { return is_foldable[value.id]; }) &&
        std::ranges::all_of(node.arguments,
                            [&](const auto& named) { return is_constant(graph, named.second); });
    for (const Value value : node.outputs) is_foldable[value.id] = folds;
  }
  return is_foldable;
}

// The CPU packs a sparse layer's weight in each call, which in this order is a plain copy.
Order filters_last(int rank) {
  Order order = row_major(rank);
  if (rank > 0) std::ranges::rotate(order, order.begin() + 1);
  return order;
}

// The folded values that the rest of the graph reads, each in the order that suits its reader.
std::vector<Graph::Output> frontier_of(const Graph& graph, const std::vector<bool>& is_foldable,
                                       Device device) {
  std::map<Value, Order> orders;
  const auto add = [&](Value value, Order (*order_for)(int)) {
    if (is_foldable[value.id])
      orders.emplace(value, order_for(static_cast<int>(graph.shape(value).size())));
  };
  for (const Node& node : graph.nodes) {
    if (is_foldable[node.outputs[0].id]) continue;
    if (is_convolution(node)) add(node.value("weight"), channels_last);
    if (node.op == "sparse_conv" && !device.is_cuda()) add(node.value("weight"), filters_last);
    for (const Value value : node.reads()) add(value, row_major);
  }
  for (const Graph::Output& output : graph.outputs) add(output.value, row_major);
  std::vector<Graph::Output> frontier;
  frontier.reserve(orders.size());
  for (const auto& [value, order] : orders) frontier.push_back({value, order});
  return frontier;
}

// A file that is damaged on purpose could ask for any amount.
void check_growth(const Graph& graph, const Contents& contents) {
  double allowed = 0x1p26;
  for (const auto& [name, tensor] : contents.tensors) allowed += 8.0 * element_count(tensor);
  for (const Node& node : graph.nodes) {
    double elements = 1;
    for (const Size size : graph.shape(node.outputs[0]))
      elements *= graph.constant(size).value_or(0);
    if (elements > allowed) fail_value("a constant has ", elements, " elements");
  }
}

}  // namespace

Folded::Folded(const Contents& contents, Device device) {
  Graph graph = contents.graph;
  for (auto& [value, order] : graph.outputs)
    order = row_major(static_cast<int>(graph.shape(value).size()));
  fold_linears(graph, fused);
  const Program fusing(std::move(graph), device);
  graph = fusing.graph;
  for (const auto& [kind, count] : fusing.fused) fused[kind] += count;
  merge_siblings(graph, fused);

  const std::vector<bool> is_foldable = foldable_values(graph);
  Graph constants = graph;
  constants.outputs = frontier_of(graph, is_foldable, device);
  std::erase_if(constants.inputs, [](const Graph::Input& input) { return !input.is_weight; });
  std::erase_if(constants.nodes,
                [&](const Node& node) { return !is_foldable[node.outputs[0].id]; });
  check_growth(constants, contents);
  std::vector<TensorView> stored;
  stored.reserve(constants.inputs.size());
  for (const Graph::Input& input : constants.inputs)
    stored.push_back(contents.tensors.at(input.name));
  const auto provide = [&](std::size_t /*arena*/, std::span<const TensorView> layouts) {
    std::vector<std::size_t> offsets;
    for (const TensorView& layout : layouts)
      offsets.push_back(
          std::exchange(bytes, bytes + kernels::round_up(engine::bytes_of(layout), alignment)));
    memory = cpu::take_block(bytes + 1);
    Memory given;
    for (const std::size_t offset : offsets)
      given.outputs.push_back(static_cast<char*>(memory.get()) + offset);
    return given;
  };
  weights = engine::Runner::of(std::make_shared<Program>(constants, Device::cpu()))
                ->run({.inputs = stored, .provide = provide});

  std::erase_if(graph.inputs, std::mem_fn(&Graph::Input::is_weight));
  for (const Graph::Output& output : constants.outputs)
    graph.inputs.push_back({output.value, true});
  std::erase_if(graph.nodes, [&](const Node& node) { return is_foldable[node.outputs[0].id]; });
  program = std::make_shared<Program>(std::move(graph), device, true);
}

}  // namespace vicino::network
