// A CUDA graph of kernels, built node by node. That needs no stream capture, so it cannot pick up
// or disturb the work of other threads. A GPU's context must be current, except to destroy one.
#pragma once

#include "cuda/launch.hpp"
#include "cuda/stream.hpp"

namespace vicino::cuda {

class KernelGraph {
 public:
  explicit KernelGraph(const Gpu& gpu);

  // Nodes are numbered from 0. The kernel may start while the first of `after` still runs, as with
  // `cuda::launch`.
  void add(KernelRef kernel, const LaunchShape& shape, const void* params,
           const std::vector<int>& after);

  // Its blocks start before those of any other node that is ready. Call it before `instantiate`.
  void hurry(int node);

  void instantiate();

  // For later launches; those that are queued keep what they had.
  void update(int node, KernelRef kernel, const LaunchShape& shape, const void* params);

  void launch(void* stream) const;

 private:
  CUDA_KERNEL_NODE_PARAMS describe(KernelRef kernel, const LaunchShape& shape,
                                   const void** params) const;

  const Gpu* gpu_;
  Owned<CUgraph_st> graph_;
  Owned<CUgraphExec_st> executable_;
  std::vector<CUgraphNode> nodes_;
  std::vector<bool> is_followed_;  // by a kernel that overlaps it
  bool has_priorities_ = false;
};

bool is_capturing(void* stream);

// A graph that hurries some nodes ignores the priority of its stream.
bool has_usual_priority(void* stream);

}  // namespace vicino::cuda
