// From a configuration to a running kernel. A card's context must be current throughout.
#pragma once

#include <deque>
#include <mutex>
#include <vector>

#include "cuda/bundle.hpp"
#include "cuda/card.hpp"
#include "cuda/program.hpp"

namespace vicino::cuda {

using Kernels = std::vector<CUfunction>;

// The current bundle, if its kernels run on this card; otherwise null.
const Bundle* usable_bundle(const Card& card);

// Throws, saying why, if neither the bundle nor NVRTC can give this card a kernel.
void check_usable(const Card& card);

// Takes a program from the bundle or the disk cache, or compiles it, and loads it until exit.
Kernels load(const Program& program, const Card& card);

// The kernels of one family that this process has loaded. A hit builds no string.
template <class Config>
class KernelCache {
 public:
  explicit KernelCache(Program (*program_for)(const Config&)) : program_for_(program_for) {}

  const Kernels& get(const Config& config, const Card& card) {
    Entry& entry = find(config, card);
    // A lock for each entry, so that compiling one holds up no other.
    const std::lock_guard lock(entry.mutex);
    if (entry.kernels.empty()) entry.kernels = load(program_for_(config), card);
    return entry.kernels;
  }

 private:
  struct Entry {
    Config config;
    const Card* card;
    std::mutex mutex;
    Kernels kernels;
  };

  Entry& find(const Config& config, const Card& card) {
    const std::lock_guard lock(mutex_);
    for (Entry& entry : entries_) {
      if (entry.card == &card && entry.config == config) return entry;
    }
    Entry& entry = entries_.emplace_back();
    entry.config = config;
    entry.card = &card;
    return entry;
  }

  Program (*program_for_)(const Config&);
  std::mutex mutex_;
  std::deque<Entry> entries_;
};

struct LaunchShape {
  int blocks;
  int threads;
  int slices = 1;  // gridDim.y
  int shared_bytes = 0;
};

// Queues a kernel that takes one struct. It must begin with follow_previous_kernel().
void launch(CUfunction kernel, const LaunchShape& shape, const void* params, const Card& card,
            void* stream);

}  // namespace vicino::cuda
