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
  explicit ContextScope(const Gpu& gpu);
  ~ContextScope();
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;

 private:
  bool pushed_ = false;
};

}  // namespace vicino::cuda
