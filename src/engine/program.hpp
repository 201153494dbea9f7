// A graph after its passes, for one device. It never changes, so any number of runners may share it.
#pragma once

#include "engine/operators.hpp"
#include "engine/passes.hpp"

namespace vicino::engine {

// The engine cannot run a graph on these inputs. Nothing has been written or queued.
class Refusal : public Error {
 public:
  explicit Refusal(const std::string& message) : Error(Kind::value, message) {}
};

class Program {
 public:
  Program(Graph source, Device device);

  // The symbols that a call's inputs give. Those that nodes find are unknown.
  std::vector<std::int64_t> bind(std::span<const TensorView> inputs,
                                 std::span<const std::int64_t> numbers) const;

  // That each input has the graph's type and shape, for these symbols.
  void check(std::span<const TensorView> inputs, std::span<const std::int64_t> symbols) const;

  Device device;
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
