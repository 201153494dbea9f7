// Nothing in vicino::detail is stable.
#pragma once

#include <atomic>
#include <cstdint>
#include <exception>

namespace vicino::detail {

// While one exists, long work that this thread does on the CPU calls `poll` here every 50 ms. If
// that throws, all threads stop, and the operator throws the same. Its outputs are then undefined.
class Interruptible {
 public:
  explicit Interruptible(void (*poll)());
  ~Interruptible();
  Interruptible(const Interruptible&) = delete;
  Interruptible& operator=(const Interruptible&) = delete;

  // The rest is the library's own.
  void (*poll)();
  Interruptible* outer;
  std::int64_t next_poll = 0;  // in milliseconds
  std::exception_ptr reason;
  std::atomic<bool> stopped = false;
};

}  // namespace vicino::detail
