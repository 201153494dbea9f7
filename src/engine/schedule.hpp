// Which steps of a plan may run side by side, and which buffers may then share memory.
#pragma once

#include <cstddef>
#include <vector>

namespace vicino::engine {

// The buffers that a step touches. Steps come in an order in which they can run.
struct Access {
  std::vector<int> reads{}, writes{};
  bool on_weights = false;  // it depends on weights alone; these steps come first
};

struct Schedule {
  // `bytes` has each buffer's size, or 0 if it is not in the arena. One that no step writes is
  // filled before the first.
  Schedule(const std::vector<Access>& steps, const std::vector<std::size_t>& bytes);

  // For each step, the fewest that it must wait for, in falling order.
  std::vector<std::vector<int>> after;
  std::vector<std::size_t> offsets;
  std::size_t arena_bytes = 0;
};

}  // namespace vicino::engine
