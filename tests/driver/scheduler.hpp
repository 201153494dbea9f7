// Runs a grid on the calling thread. Each GPU thread is a fiber.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "device/interface.hpp"

namespace vicino::driver {

// It owns its arguments, so a graph can keep it and run it again.
struct Launch {
  struct alignas(128) Chunk {
    char bytes[128];
  };

  std::string name;
  const Entry* entry;
  uint3 blocks;
  unsigned threads;
  Size dynamic_bytes;
  Size shared_limit;     // static and dynamic together
  Size resident_blocks;  // how many have started and not finished, at most
  std::vector<std::vector<Chunk>> arguments;
};

// One launch at a time: the caller holds a lock.
void run(const Launch& launch);

// With words that are NaN in every floating type, and far out of range as an index.
void fill_with_garbage(void* memory, Size size);

// Each lane's operands for a warp instruction. Those of a lane that has exited are null.
using WarpOperands = std::array<void*, 32>;

// Waits for the warp's other lanes. The last to arrive calls `execute` for all.
void converge(void* operands, void (*execute)(const WarpOperands&));

}  // namespace vicino::driver
