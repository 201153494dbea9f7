// Integers in host memory that kernels write, so that the host can wait for one kernel's result
// while the rest of its stream still runs.
#pragma once

#include "cuda/gpu.hpp"

namespace vicino::cuda {

// Zeroed pages that last until exit, since unmapping them would wait for the whole GPU.
struct MappedPages {
  MappedPages(const Gpu& gpu, std::size_t least_bytes);

  std::size_t bytes;
  void* on_host;
  void* on_gpu;
};

class HostWords {
 public:
  HostWords(const Gpu& gpu, std::size_t count);
  ~HostWords();
  HostWords(const HostWords&) = delete;
  HostWords& operator=(const HostWords&) = delete;

  int* on_gpu() const { return static_cast<int*>(pages_.on_gpu); }

  // Before the kernel is queued.
  void clear(int word) const;

  // Until a kernel on `stream` has written a number that is not negative.
  int wait_for(int word, void* stream) const;

 private:
  const Gpu& gpu_;
  MappedPages pages_;
};

}  // namespace vicino::cuda
