// Scratch memory for the CPU back end.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace vicino::cpu {

// For fresh memory that is about to be written in full: it saves most of the page faults.
void prefer_huge_pages(void* start, std::size_t size);

// On several threads.
void fill(void* memory, unsigned char byte, std::int64_t size);

struct ReturnBlock {
  std::size_t size;
  void operator()(void* memory) const noexcept;
};

using Block = std::unique_ptr<void, ReturnBlock>;

// At least `size` bytes. malloc hands large blocks back to the system, and faulting them in again
// can take half of a call's time, so the last 64 MiB that were freed are kept for the next call.
Block take_block(std::size_t size);

// An array that starts uninitialised.
template <class T>
class Buffer {
  static_assert(alignof(T) <= 64);

 public:
  Buffer() = default;
  explicit Buffer(std::size_t size) : block_(take_block(size * sizeof(T))) {}

  T* data() const { return static_cast<T*>(block_.get()); }
  T& operator[](std::size_t i) const { return data()[i]; }

 private:
  Block block_;
};

}  // namespace vicino::cpu
