#pragma once

#include <cstddef>
#include <memory>

#include "vicino/tensor.hpp"

namespace vicino {

/// Owns memory on a CUDA GPU, for programs that have no allocator of their own.
class DeviceBuffer {
 public:
  DeviceBuffer(Device device, std::size_t size);

  void* data() const { return memory_.get(); }
  std::size_t size() const { return size_; }
  Device device() const { return memory_.get_deleter().device; }

  /// Both copy `size()` bytes after the work queued on `stream`, and wait for the copy.
  void upload(const void* host, void* stream = nullptr) const;
  void download(void* host, void* stream = nullptr) const;

 private:
  struct Free {
    Device device;
    void operator()(void* memory) const noexcept;
  };

  std::unique_ptr<void, Free> memory_;
  std::size_t size_;
};

}  // namespace vicino
