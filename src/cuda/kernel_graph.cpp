#include "cuda/kernel_graph.hpp"

#include <algorithm>

namespace vicino::cuda {
namespace {

constexpr const char* building = "building a CUDA graph";

struct GraphApi {
  void* library = driver().library;
  VICINO_FUNCTION(cuGraphCreate);
  VICINO_FUNCTION(cuGraphAddKernelNode);
  VICINO_FUNCTION(cuGraphKernelNodeSetAttribute);
  VICINO_FUNCTION(cuGraphExecKernelNodeSetParams);
  VICINO_FUNCTION(cuStreamGetPriority);
  // Null before CUDA 12.3, whose edges are all of one kind.
  CUresult (*add_edges)(CUgraph, const CUgraphNode*, const CUgraphNode*, const CUgraphEdgeData*,
                        std::size_t) =
      reinterpret_cast<decltype(add_edges)>(dlsym(library, "cuGraphAddDependencies_v2"));
};

const GraphApi& api() {
  static const GraphApi functions;
  return functions;
}

// The driver frees a graph that is still running once it has ended.
CUresult destroy_executable(CUgraphExec executable) {
  const OutsideCapture outside_capture;
  return driver().cuGraphExecDestroy(executable);
}

}  // namespace

KernelGraph::KernelGraph(const Gpu& gpu)
    : gpu_(&gpu),
      graph_(nullptr, driver().cuGraphDestroy),
      executable_(nullptr, destroy_executable) {
  CUgraph graph = nullptr;
  check(api().cuGraphCreate(&graph, 0), building);
  graph_.reset(graph);
}

CUDA_KERNEL_NODE_PARAMS KernelGraph::describe(KernelRef kernel, const LaunchShape& shape,
                                              const void** params) const {
  CUDA_KERNEL_NODE_PARAMS node{};
  node.func = kernel.module.on(*gpu_).kernels[kernel.entry];
  node.gridDimX = shape.together ? std::min(shape.blocks, gpu_->multiprocessors) : shape.blocks;
  node.gridDimY = shape.slices;
  node.gridDimZ = shape.layers;
  node.blockDimX = shape.threads;
  node.blockDimY = node.blockDimZ = 1;
  node.sharedMemBytes = kernel.module.program.shared_bytes;
  node.kernelParams = const_cast<void**>(params);
  return node;
}

void KernelGraph::add(KernelRef kernel, const LaunchShape& shape, const void* params,
                      const std::vector<int>& after) {
  const bool overlaps = gpu_->overlaps_launches && !shape.together && !shape.spreads &&
                        !after.empty() && !is_followed_.at(after[0]);
  std::vector<CUgraphNode> sources;
  for (std::size_t i = overlaps ? 1 : 0; i < after.size(); ++i)
    sources.push_back(nodes_.at(after[i]));
  const CUDA_KERNEL_NODE_PARAMS description = describe(kernel, shape, &params);
  CUgraphNode node = nullptr;
  check(
      api().cuGraphAddKernelNode(&node, graph_.get(), sources.data(), sources.size(), &description),
      building);
  if (shape.together) {
    CUkernelNodeAttrValue together{};
    together.cooperative = 1;
    check(api().cuGraphKernelNodeSetAttribute(node, CU_LAUNCH_ATTRIBUTE_COOPERATIVE, &together),
          building);
  }
  if (overlaps) {
    CUgraphEdgeData edge{};
    edge.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC;
    edge.type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC;
    check(api().add_edges(graph_.get(), &nodes_[after[0]], &node, &edge, 1), building);
    is_followed_[after[0]] = true;
  }
  nodes_.push_back(node);
  is_followed_.push_back(false);
}

void KernelGraph::hurry(int node) {
  CUkernelNodeAttrValue higher{};
  higher.priority = -1;
  check(api().cuGraphKernelNodeSetAttribute(nodes_.at(node), CU_LAUNCH_ATTRIBUTE_PRIORITY, &higher),
        building);
  has_priorities_ = true;
}

void KernelGraph::instantiate() {
  const OutsideCapture outside_capture;
  CUgraphExec executable = nullptr;
  check(driver().cuGraphInstantiateWithFlags(
            &executable, graph_.get(),
            has_priorities_ ? CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY : 0),
        building);
  executable_.reset(executable);
}

void KernelGraph::update(int node, KernelRef kernel, const LaunchShape& shape, const void* params) {
  const CUDA_KERNEL_NODE_PARAMS description = describe(kernel, shape, &params);
  check(api().cuGraphExecKernelNodeSetParams(executable_.get(), nodes_.at(node), &description),
        "updating a CUDA graph");
}

void KernelGraph::launch(void* stream) const {
  check(driver().cuGraphLaunch(executable_.get(), static_cast<CUstream>(stream)),
        "launching a CUDA graph");
}

bool has_usual_priority(void* stream) {
  int priority = 0;
  check(api().cuStreamGetPriority(static_cast<CUstream>(stream), &priority),
        "asking about a stream");
  return priority == 0;
}

bool is_capturing(void* stream) {
  CUstreamCaptureStatus status{};
  check(driver().cuStreamIsCapturing(static_cast<CUstream>(stream), &status),
        "asking about a stream");
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

}  // namespace vicino::cuda
