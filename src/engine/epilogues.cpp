// Epilogue fusion. Weights may change between calls, so nothing is folded into them: a norm becomes
// a scale and a shift in float32, which are computed again in each call.
#include <algorithm>
#include <functional>

#include "base/fail.hpp"
#include "engine/passes.hpp"
#include "engine/views.hpp"

namespace vicino::engine {
namespace {

// One entry of ops::ChannelMaps, whose parts apply in this order.
constexpr std::array part_names{"bias", "mean", "variance", "weight", "shift", "gain"};
enum Part { bias, mean, variance, weight, shift, gain };

struct ChannelMap {
  std::int64_t channels;
  std::array<Argument, part_names.size()> parts{};
  double epsilon = 0;

  bool has_room_for(Part first) const {
    return std::all_of(parts.begin() + first, parts.end(), std::mem_fn(&Argument::is_none));
  }

  void take_norm(const Node& norm) {
    for (const Part part : {mean, variance, weight, shift})
      parts.at(part) = norm[part_names.at(part)];
    epsilon = norm["epsilon"].as<double>();
  }
};

// The one node that computes all of them.
class ChannelMaps {
 public:
  explicit ChannelMaps(Graph& graph) : graph_(graph), all_(graph.add_value(DType::float32, {})) {}

  // Its scales and its shifts, as (2, channels).
  Value add(const ChannelMap& map) {
    const auto padded = kernels::round_up<std::int64_t>(map.channels, 4);
    for (std::size_t part = 0; part < part_names.size(); ++part)
      lists_[part_names.at(part)].push_back(map.parts.at(part));
    lists_["epsilon"].emplace_back(map.epsilon);
    lists_["channels"].emplace_back(map.channels);
    floats_ += 2 * padded;
    graph_.values[all_.id].shape = {graph_.size(floats_)};
    const Value rows =
        add_reshape(graph_, add_slice(graph_, all_, 0, floats_ - 2 * padded, 2 * padded),
                    {graph_.size(2), graph_.size(padded)});
    return add_slice(graph_, rows, 1, 0, map.channels);
  }

  void finish() {
    graph_.nodes.push_back({"channel_maps", {lists_.begin(), lists_.end()}, {all_}});
  }

 private:
  Graph& graph_;
  Value all_;
  std::int64_t floats_ = 0;
  std::map<std::string, std::vector<Argument>> lists_;
};

// A layer, and the nodes after it that it has taken in. Views may lie between them: they stay, and
// the chain follows the channels through them.
class Chain {
 public:
  Chain(Graph& graph, const Uses& uses, int layer, std::int64_t channels, Tally& tally)
      : graph_(graph), uses_(uses), layer_(layer), tally_(tally), map_{channels} {
    last_ = kept_ = graph.nodes[layer].outputs[0];
    map_.parts[bias] = graph.nodes[layer]["bias"];
  }

  // `claimed` has a flag for each node that some chain has taken.
  void grow(std::vector<bool>& claimed, ChannelMaps& maps) {
    while (const std::optional<int> next = uses_.only_reader(last_)) {
      const Node node = graph_.nodes[*next];
      if (claimed[*next]) break;
      if (follow(node)) {
        last_ = kept_ = node.outputs[0];
        views_.push_back(node);
        continue;
      }
      if (!take(node)) break;
      claimed[*next] = true;
      last_ = node.outputs[0];
      replaced_.emplace_back(last_, kept_);
      if (node.op == "activation") break;
    }
    if (map_.has_room_for(mean)) return;
    const Value affine = maps.add(map_);
    layer().arguments.erase("bias");
    layer().arguments["affine"] = affine;
  }

  // Each result of a node that was taken in, and the value that now holds it.
  const std::vector<std::pair<Value, Value>>& replaced() const { return replaced_; }

 private:
  Node& layer() { return graph_.nodes[layer_]; }

  bool follow(const Node& view) {
    const Shape& before = graph_.shape(last_);
    if (view.op == "permute") {
      axis_ = inverse_of(axes_of(view)).at(axis_);
      return true;
    }
    if (view.op != "reshape") return false;
    const Shape& after = graph_.shape(view.outputs[0]);
    if (axis_ + 1 != std::ssize(before) || after.empty() || after.back() != before.back())
      return false;
    axis_ = static_cast<int>(after.size()) - 1;
    return true;
  }

  bool take(const Node& node) {
    if (node.op == "activation") {
      layer().arguments["activation"] = node["activation"];
      layer().arguments["negative_slope"] = node["negative_slope"];
      return count("activation");
    }
    if (!layer()["residual"].is_none()) return false;
    if (node.op == "norm") {
      if (axis_ != 1 || !map_.has_room_for(mean) || !has_live_bias()) return false;
      map_.take_norm(node);
      return count("norm or scale");
    }
    const std::optional<Value> addend = other_operand(graph_, node, "add", last_);
    const std::optional<Value> factor = other_operand(graph_, node, "mul", last_);
    if (!addend && !factor) return false;
    const Value other = addend ? *addend : *factor;
    if (addend && graph_.shape(other) == graph_.shape(last_)) {
      const Value residual = as_the_layer_has_it(other);
      layer().arguments["residual"] = residual;
      return count("residual");
    }
    if (!is_per_channel(other) || !has_live_bias()) return false;
    Part part = shift;
    if (factor) part = map_.has_room_for(weight) ? weight : gain;
    if (!map_.has_room_for(part)) return false;
    map_.parts.at(part) = add_reshape(graph_, other, {graph_.size(map_.channels)});
    return count("norm or scale");
  }

  bool count(const char* kind) {
    ++tally_[kind];
    return true;
  }

  // ChannelMaps runs before every layer, so it can read nothing that one computes.
  bool has_live_bias() const {
    return map_.parts[bias].is_none() || uses_.is_weight(map_.parts[bias].as<Value>());
  }

  bool is_per_channel(Value value) const {
    const Shape& shape = graph_.shape(value);
    const auto place = axis_ - (std::ssize(graph_.shape(last_)) - std::ssize(shape));
    for (int axis = 0; axis < std::ssize(shape); ++axis) {
      if (graph_.constant(shape[axis]) != (axis == place ? map_.channels : 1)) return false;
    }
    return place >= 0 && uses_.is_weight(value);
  }

  // Undoes the views, on another value of their result's shape.
  Value as_the_layer_has_it(Value value) {
    for (auto view = views_.rbegin(); view != views_.rend(); ++view) {
      value = view->op == "reshape" ? add_reshape(graph_, value, graph_.shape(view->value("x")))
                                    : add_permute(graph_, value, inverse_of(axes_of(*view)));
    }
    return value;
  }

  Graph& graph_;
  const Uses& uses_;
  int layer_;
  Tally& tally_;
  ChannelMap map_;
  int axis_ = 1;  // of the channels, in `last_`
  Value last_;    // the result of the chain's last node
  Value kept_;    // the same, as the layer and the views will give it
  std::vector<Node> views_;
  std::vector<std::pair<Value, Value>> replaced_;
};

bool has_free_epilogue(const Node& node) {
  constexpr std::array layers{"conv2d", "conv_transpose2d", "sparse_conv", "linear"};
  return std::ranges::count(layers, node.op) > 0 && node["activation"].is_none() &&
         node["residual"].is_none() && node["affine"].is_none();
}

// A norm that no layer has taken in is a multiplication and an addition.
Node norm_as_pointwise(Graph& graph, const Node& norm, ChannelMaps& maps) {
  const Value x = norm.value("x");
  const Shape shape = graph.shape(x);
  ChannelMap map{graph.constant(shape.at(1)).value_or(0)};
  map.take_norm(norm);
  const Value affine = maps.add(map);
  Shape along(shape.size() - 1, graph.size(1));
  along[0] = shape[1];
  const auto row = [&](int number) {
    return add_reshape(graph, add_slice(graph, affine, 0, number, 1), along);
  };
  const DType type = graph.dtype(x);
  Node node =
      pointwise(concat(type, " operand 0; float32 cast 0; float32 operand 1; float32 mul 1 2; ",
                       "float32 operand 2; float32 add 3 4; ", type, " cast 5"),
                {x, row(0), row(1)}, shape);
  node.outputs = norm.outputs;
  node.module = norm.module;
  return node;
}

}  // namespace

void fuse_epilogues(Graph& graph, Tally& tally) {
  const Uses uses(graph);
  const int count = static_cast<int>(graph.nodes.size());
  std::vector<bool> claimed(count);
  std::vector<std::pair<Value, Value>> replaced;
  ChannelMaps maps(graph);
  // From the end, so that of two layers that are added, the later takes the earlier as its
  // residual.
  for (int number = count - 1; number >= 0; --number) {
    if (!has_free_epilogue(graph.nodes[number])) continue;
    const Value out = graph.nodes[number].outputs[0];
    const Shape& shape = graph.shape(out);
    const std::optional<std::int64_t> channels = graph.constant(shape.at(1));
    if (!channels || shape.size() == 3 || !is_floating(graph.dtype(out))) continue;
    Chain chain(graph, uses, number, *channels, tally);
    chain.grow(claimed, maps);
    std::ranges::copy(chain.replaced(), std::back_inserter(replaced));
  }
  for (int number = 0; number < count; ++number) {
    if (graph.nodes[number].op != "norm" || claimed[number]) continue;
    Node node = norm_as_pointwise(graph, Node(graph.nodes[number]), maps);
    graph.nodes[number] = std::move(node);
  }
  maps.finish();
  for (const auto& [old, by] : replaced) replace_everywhere(graph, old, by);
  tidy(graph);
}

}  // namespace vicino::engine
