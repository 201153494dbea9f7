// Rewritings of a graph that keep its results, but for rounding.
#pragma once

#include "engine/graph.hpp"

namespace vicino::engine {

// How many nodes of each kind were taken into others, for reports.
using Tally = std::map<std::string, int>;

// Who writes and who reads each value. It is out of date once the nodes change.
class Uses {
 public:
  explicit Uses(const Graph& graph);

  std::optional<int> writer(Value value) const;

  // The node, if just one reads the value and that is no output of the graph.
  std::optional<int> only_reader(Value value) const;

  const std::vector<int>& readers(Value value) const { return readers_.at(value.id); }

  bool is_output(Value value) const { return is_output_.at(value.id); }

  // It depends on weights alone.
  bool is_weight(Value value) const { return is_weight_.at(value.id); }

 private:
  std::vector<int> writers_;
  std::vector<std::vector<int>> readers_;
  std::vector<bool> is_output_, is_weight_;
};

// Drops the nodes that no output needs, and puts each of the others after those that it reads.
void tidy(Graph& graph);

void replace_everywhere(Graph& graph, Value old, Value by);

// Each appends a node, and returns its value.
Value add_reshape(Graph& graph, Value x, Shape shape);
Value add_permute(Graph& graph, Value x, const std::vector<int>& axes);
Value add_slice(Graph& graph, Value x, int axis, std::int64_t start, std::int64_t length);

// A node whose expression has these operands, and that fills `shape`.
Node pointwise(const std::string& expression, const std::vector<Value>& operands,
               const Shape& shape);

// If a node only applies `code`, such as "add", to `value` and one other operand of its type, and
// keeps its shape: that operand.
std::optional<Value> other_operand(const Graph& graph, const Node& node, const char* code,
                                   Value value);

bool is_convolution(const Node& node);

// The layer's weight and any bias depend on weights alone, and it has no affine.
bool has_only_weights(const Uses& uses, const Node& layer);

// Of a node of the kind "permute".
std::vector<int> axes_of(const Node& permute);

// Convolutions and linear layers take in the norms, scales, residual and activation that alone read
// their results. Every norm's scale and shift then come from one node.
void fuse_epilogues(Graph& graph, Tally& tally);

// Masks and the activations that are left become pointwise nodes. The CPU has no padding to mask.
void expand_to_pointwise(Graph& graph, bool on_gpu);

// A layer norm or a softmax takes in the casts that autocast puts around it.
void take_casts(Graph& graph, Tally& tally);

// A pointwise node takes in those that only it reads.
void fuse_pointwise(Graph& graph, Tally& tally);

// A layer norm, the addition that alone reads it, and a layer norm of that sum become one node.
void fuse_residual_norms(Graph& graph, Tally& tally);

// Where rows are narrow enough for a warp's registers, such a node also takes in the linear layer
// after it, and a projection with its residual takes in the norm and the MLP that follow.
void fuse_narrow_blocks(Graph& graph, Tally& tally);

// For fixed weights, since it multiplies them: a sparse convolution takes in the linear layer that
// alone reads it. It comes before the other passes.
void fold_linears(Graph& graph, Tally& tally);

// For fixed weights, since it joins them: convolutions on one input become one, and so do the
// narrow layers that then read its parts, as a grouped convolution. A detector's heads are such.
void merge_siblings(Graph& graph, Tally& tally);

}  // namespace vicino::engine
