// Work on streams, a stream of our own, and timing. A card's context must be current throughout.
#pragma once

#include <functional>
#include <memory>

#include "cuda/driver.hpp"

namespace vicino::cuda {

void fill(void* memory, unsigned char byte, std::size_t size, void* stream);

// Between any two kinds of memory, after the work on `stream`.
void copy_and_wait(void* to, const void* from, std::size_t size, void* stream);

template <class T>
using Owned = std::unique_ptr<T, CUresult (*)(T*)>;

class Stream {
 public:
  Stream();

  CUstream get() const { return stream_.get(); }

  // The median device time of what one call of `queue` puts on this stream, in microseconds.
  // Several calls are replayed as a graph, so the host's share is left out.
  double time(const std::function<void()>& queue) const;

 private:
  Owned<CUstream_st> stream_;
};

}  // namespace vicino::cuda
