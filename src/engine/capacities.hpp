// How many rows a GPU gives each row set. Any capacity that holds a frame gives the right result;
// a tight one is faster, and a steady one keeps its plan.
#pragma once

#include "engine/graph.hpp"

namespace vicino::engine {

// Every capacity is such a number, so that its kernels do not depend on it.
inline std::int64_t in_whole_tiles(std::int64_t rows) {
  return kernels::round_up<std::int64_t>(rows, 128);
}

class Capacities {
 public:
  // `expected` is empty, or has each symbol's rows in a typical frame.
  // A new plan takes some milliseconds, so a caller that needs steady times does not let them
  // shrink.
  Capacities(const Graph& graph, std::span<const std::int64_t> expected, bool may_shrink);

  // The symbols, with each row set's capacity in place of its rows. It grows to hold the inputs.
  std::vector<std::int64_t> for_frame(std::vector<std::int64_t> rows);

  // Takes the rows that a frame needed. Returns whether they did fit; if not, they will now.
  bool fit(std::span<const std::int64_t> rows);

 private:
  bool may_shrink_;
  std::vector<int> of_inputs_;
  std::vector<int> found_;  // in the order of their nodes
  std::vector<std::int64_t> capacities_;
  std::vector<std::int64_t> recent_;  // the most rows, in the frames that were far too small
  int small_frames_ = 0;
};

}  // namespace vicino::engine
