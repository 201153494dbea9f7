// The GPUs, and their contexts.
#pragma once

#include <atomic>
#include <cstddef>
#include <string>

#include "cuda/driver.hpp"
#include "cuda/target.hpp"
#include "vicino/tensor.hpp"

namespace vicino::cuda {

class Gpu : public Chip {
 public:
  explicit Gpu(int ordinal);

  // The primary context, which torch and the CUDA runtime use too. It is kept until exit.
  CUcontext context() const;

  // A stream of a green context has only some of them.
  int multiprocessors_of(void* stream) const;

  // Whether the thread's current context is a green context of this GPU.
  bool has_current_green_context() const;

  int ordinal;
  std::string name;
  int multiprocessors;
  int shared_bytes;  // that a block may have
  std::size_t memory = 0;
  bool overlaps_launches;  // programmatic dependent launch works, in graphs too

 private:
  CUdevice handle_ = 0;
  mutable std::atomic<CUcontext> context_ = nullptr;
};

int gpu_count();
const Gpu& gpu(Device device);

// Makes a GPU's context current on this thread, and puts the caller's back afterwards.
class ContextScope {
 public:
  // A green context has a default stream of its own, which the caller's null stream then means. So
  // work is queued within it. Kernels and memory belong to the primary context, which outlives it.
  enum class Green { replaced, kept };

  explicit ContextScope(const Gpu& gpu, Green green = Green::replaced);
  ~ContextScope();
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;

 private:
  bool pushed_ = false;
};

}  // namespace vicino::cuda
