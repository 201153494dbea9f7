// A graph after its passes, for one device. It never changes, so any number of runners may share
// it.
#pragma once

#include "engine/operators.hpp"
#include "engine/passes.hpp"

namespace vicino::engine {

// The engine cannot run a graph on these inputs.
class Refusal : public Error {
 public:
  explicit Refusal(const std::string& message) : Error(Kind::value, message) {}
};

class Program {
 public:
  Program(Graph source, Device device, bool has_fixed_weights = false);

  // The symbols that a call's inputs give. Those that nodes find are unknown.
  std::vector<std::int64_t> bind(std::span<const TensorView> inputs,
                                 std::span<const std::int64_t> numbers,
                                 std::span<const std::int64_t> max_rows = {}) const;

  // That each input has the graph's type and shape, for these symbols.
  void check(std::span<const TensorView> inputs, std::span<const std::int64_t> symbols) const;

  // That the model was traced for such a size, and that it is within any limit of the caller's.
  void check_size(int symbol, std::int64_t size, std::span<const std::int64_t> max_rows) const;

  // How many nodes it has of each operator.
  Tally operators() const;

  // For messages: the input or the node that it comes from.
  std::string origin_of(int symbol) const;

  Device device;
  bool has_fixed_weights;
  Tally fused;
  Graph graph;
  Uses uses;

 private:
  struct Axis {
    int input, axis, symbol;
  };

  std::vector<Axis> symbolic_axes_;
};

}  // namespace vicino::engine
