// Work on streams, a stream of our own, and timing. A GPU's context must be current throughout.
#pragma once

#include <functional>
#include <memory>

#include "cuda/driver.hpp"

namespace vicino::cuda {

// While any stream is being captured, the driver refuses calls that might wait, unless the thread
// says that they have nothing to do with the graph.
class OutsideCapture {
 public:
  OutsideCapture() { driver().cuThreadExchangeStreamCaptureMode(&mode_); }
  ~OutsideCapture() { driver().cuThreadExchangeStreamCaptureMode(&mode_); }
  OutsideCapture(const OutsideCapture&) = delete;
  OutsideCapture& operator=(const OutsideCapture&) = delete;

 private:
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

void fill(void* memory, unsigned char byte, std::size_t size, void* stream);

// Between any two kinds of memory, after the work on `stream`.
void copy(void* to, const void* from, std::size_t size, void* stream);
void copy_and_wait(void* to, const void* from, std::size_t size, void* stream);

template <class T>
using Owned = std::unique_ptr<T, CUresult (*)(T*)>;

class Stream {
 public:
  Stream();

  CUstream get() const { return stream_.get(); }

  // Captures what `queue` puts on this stream as a graph, and returns a function that launches it.
  std::function<void()> record(const std::function<void()>& queue) const;

 private:
  Owned<CUstream_st> stream_;
};

// The device time, in seconds, of what `queue` puts on the stream. A first call keeps the GPU busy
// while the second is queued.
double time_second_of_two(CUstream stream, const std::function<void()>& queue);

}  // namespace vicino::cuda
