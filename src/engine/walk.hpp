// Goes through a program's nodes for one set of sizes, and gives each value its strides and its
// memory. Views cost nothing, unless strides cannot express one. The CPU runs each operator as it
// comes, and a GPU collects them into a plan.
#pragma once

#include <deque>
#include <memory>

#include "engine/program.hpp"
#include "engine/views.hpp"

namespace vicino::engine {

class Walk {
 public:
  Walk(const Walk&) = delete;
  Walk& operator=(const Walk&) = delete;

 protected:
  // One call of an operator. Its node is the program's, or one that the walk has made.
  struct Call {
    const Node* node;
    const OperatorEntry* entry;
    bool has_out = false;  // its first output was laid out beforehand
  };

  Walk(const Program& program, std::vector<std::int64_t> symbols);
  ~Walk() = default;

  // Memory aligned to at least 64 bytes.
  virtual std::shared_ptr<void> allocate(std::size_t bytes) = 0;

  // It must give the node's outputs their views, with `place_outputs`.
  virtual void perform(const Call& call) = 0;

  // For a node of the kind "count": the true rows of an input's row set, as an int32.
  virtual void count_rows(Value value, int symbol) = 0;

  void visit_all();

  // Allocates a value's memory.
  void place(Value value, const TensorView& layout);

  // Returns their addresses.
  std::array<void*, max_outputs> place_outputs(const Call& call, const Prepared& prepared);

  // Of a value of the graph: row-major, and without data.
  TensorView layout_of(Value value) const;

  Bindings bindings_for(const Call& call, std::span<const TensorView> views) const;

  // A value for any memory.
  Value add(const TensorView& view, std::shared_ptr<void> owner = {});

  void copy(Value from, Value to);
  Value dense_copy(Value from, const Order& order);

  void set_symbol(int symbol, std::int64_t size);

  const Program& program_;
  const Graph& graph_;
  std::vector<std::int64_t> symbols_, sizes_;
  std::vector<TensorView> views_;
  std::vector<std::shared_ptr<void>> owners_;

 private:
  void visit(const Node& node);
  void visit_view(const Node& node);
  void visit_concatenation(const Node& node);
  void visit_operator(const Node& original, const OperatorEntry& entry);

  const Node& with_fit_inputs(const Node& node, const OperatorEntry& entry);
  bool is_known(Value value) const;
  std::optional<TensorView> layout_for_readers(Value value) const;
  bool place_in_concatenation(const Node& node);
  TensorView part_of(const Node& concatenation, std::size_t number) const;

  std::deque<Node> made_;
  std::vector<bool> is_placed_;
};

// A pointwise expression that copies one operand.
const std::string& copying(DType dtype);

}  // namespace vicino::engine
