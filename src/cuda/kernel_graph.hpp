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
};

bool is_capturing(void* stream);

}  // namespace vicino::cuda
