#include "vicino/device_buffer.hpp"

#include <bit>

#include "cuda/bad_values.hpp"
#include "cuda/stream.hpp"

namespace vicino {
namespace {

void copy(void* to, const void* from, const DeviceBuffer& buffer, void* stream) {
  if (buffer.data() == nullptr) return;
  const cuda::Gpu& gpu = cuda::gpu(buffer.device());
  const cuda::ContextScope scope(gpu, cuda::ContextScope::Green::kept);
  cuda::copy_and_wait(to, from, buffer.size(), stream);
  cuda::raise_bad_value(gpu, stream);
}

}  // namespace

DeviceBuffer::DeviceBuffer(Device device, std::size_t size)
    : memory_(nullptr, Free{device}), size_(size) {
  const cuda::ContextScope scope(cuda::gpu(device));
  if (size == 0) return;
  CUdeviceptr memory = 0;
  cuda::check(cuda::driver().cuMemAlloc(&memory, size),
              concat("allocating ", size, " bytes on the GPU").c_str());
  memory_.reset(std::bit_cast<void*>(memory));
}

void DeviceBuffer::upload(const void* host, void* stream) const {
  copy(data(), host, *this, stream);
}

void DeviceBuffer::download(void* host, void* stream) const { copy(host, data(), *this, stream); }

// Freeing needs no current context. It fails only once the driver has shut down.
void DeviceBuffer::Free::operator()(void* memory) const noexcept {
  cuda::driver().cuMemFree(std::bit_cast<CUdeviceptr>(memory));
}

}  // namespace vicino
