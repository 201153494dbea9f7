#include "cuda/stream.hpp"

#include <bit>

namespace vicino::cuda {
namespace {

constexpr const char* timing = "timing a kernel";

Owned<CUevent_st> new_event() {
  CUevent event = nullptr;
  check(driver().cuEventCreate(&event, CU_EVENT_DEFAULT), timing);
  return {event, driver().cuEventDestroy};
}

Owned<CUgraphExec_st> capture(CUstream stream, const std::function<void()>& queue) {
  const Driver& api = driver();
  CUgraph graph = nullptr;
  check(api.cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED), timing);
  try {
    queue();
  } catch (...) {
    if (api.cuStreamEndCapture(stream, &graph) == CUDA_SUCCESS) api.cuGraphDestroy(graph);
    throw;
  }
  check(api.cuStreamEndCapture(stream, &graph), timing);
  const Owned<CUgraph_st> owner(graph, api.cuGraphDestroy);
  CUgraphExec executable = nullptr;
  check(api.cuGraphInstantiateWithFlags(&executable, graph, 0), timing);
  return {executable, api.cuGraphExecDestroy};
}

}  // namespace

void fill(void* memory, unsigned char byte, std::size_t size, void* stream) {
  if (size == 0) return;
  check(driver().cuMemsetD8Async(std::bit_cast<CUdeviceptr>(memory), byte, size,
                                 static_cast<CUstream>(stream)),
        "filling a buffer");
}

void copy(void* to, const void* from, std::size_t size, void* stream) {
  if (size == 0) return;
  check(driver().cuMemcpyAsync(std::bit_cast<CUdeviceptr>(to), std::bit_cast<CUdeviceptr>(from),
                               size, static_cast<CUstream>(stream)),
        "copying a buffer");
}

void copy_and_wait(void* to, const void* from, std::size_t size, void* stream) {
  copy(to, from, size, stream);
  check(driver().cuStreamSynchronize(static_cast<CUstream>(stream)), "waiting for the GPU");
}

Stream::Stream() : stream_(nullptr, driver().cuStreamDestroy) {
  CUstream stream = nullptr;
  check(driver().cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "creating a stream");
  stream_.reset(stream);
}

std::function<void()> Stream::record(const std::function<void()>& queue) const {
  const std::shared_ptr<CUgraphExec_st> graph = capture(get(), queue);
  return [graph, stream = get()] { check(driver().cuGraphLaunch(graph.get(), stream), timing); };
}

double time_second_of_two(CUstream stream, const std::function<void()>& queue) {
  const Driver& api = driver();
  const auto start = new_event();
  const auto end = new_event();
  queue();
  check(api.cuEventRecord(start.get(), stream), timing);
  queue();
  check(api.cuEventRecord(end.get(), stream), timing);
  check(api.cuStreamSynchronize(stream), timing);
  float milliseconds = 0;
  check(api.elapsed_time(&milliseconds, start.get(), end.get()), timing);
  return milliseconds / 1e3;
}

}  // namespace vicino::cuda
