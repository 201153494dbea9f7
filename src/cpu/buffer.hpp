#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <cstdint>
#include <memory>

namespace vicino::cpu {

// An array that starts uninitialised.
template <class T>
class Buffer {
 public:
  explicit Buffer(std::size_t size = 0) : items_(std::make_unique_for_overwrite<T[]>(size)) {
    // Faulting in small pages would cost as much as filling them.
    constexpr std::size_t page = 2 << 20;
    auto* start = static_cast<void*>(items_.get());
    std::size_t bytes = size * sizeof(T);
    if (std::align(page, page, start, bytes) != nullptr) madvise(start, bytes, MADV_HUGEPAGE);
  }

  T* data() const { return items_.get(); }
  T& operator[](std::size_t i) const { return items_[i]; }

 private:
  std::unique_ptr<T[]> items_;
};

}  // namespace vicino::cpu
