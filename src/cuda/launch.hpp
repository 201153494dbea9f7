// From a configuration to a running kernel. A GPU's context must be current throughout.
#pragma once

#include <deque>
#include <mutex>
#include <vector>

#include "cuda/bundle.hpp"
#include "cuda/gpu.hpp"
#include "cuda/program.hpp"
#include "ptx/tensor_map.hpp"

namespace vicino::cuda {

// The current bundle, if its kernels run on this GPU; otherwise null.
const Bundle* usable_bundle(const Gpu& gpu);

// Throws, saying why, if neither the bundle nor NVRTC can give this GPU a kernel.
void check_usable(const Gpu& gpu);

// A program, and its kernels on each GPU that has needed them. It must last until exit.
class Module {
 public:
  struct Loaded {
    const Gpu* gpu;
    std::string image;
    std::vector<CUfunction> kernels;
  };

  explicit Module(Program program) : program(std::move(program)) {}

  // At first, it takes the program from the bundle or the disk cache, or compiles it.
  const Loaded& on(const Gpu& gpu) const;

  bool is_loaded() const { return is_loaded_; }  // on any GPU

  const Program program;

 private:
  mutable std::mutex mutex_;  // its own, so that compiling one holds up no other
  mutable std::deque<Loaded> loaded_;
  mutable std::atomic<bool> is_loaded_ = false;
};

// Loads them on several threads, since each may have to be compiled.
void load_together(std::vector<const Module*> modules, const Gpu& gpu);

struct KernelRef {
  const Module& module;
  int entry = 0;
};

struct LaunchShape {
  int blocks;
  int threads;
  int slices = 1;  // gridDim.y
  int layers = 1;  // gridDim.z
  // A cooperative launch: all blocks run at once, and so may wait for each other. It gets at most a
  // block for each multiprocessor of its stream, so the kernel must work with fewer than `blocks`.
  bool together = false;
  // It starts on an idle GPU. Otherwise a few long blocks may all land on the first
  // multiprocessors that the kernel before leaves room on.
  bool spreads = false;
};

kernels::TensorMap encode(const kernels::MapSpec& spec);

// Queues a kernel that takes one struct. It must begin with follow_previous_kernel().
void launch(KernelRef kernel, const LaunchShape& shape, const void* params, const Gpu& gpu,
            void* stream);

}  // namespace vicino::cuda
