#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>

namespace vicino {

enum class DType {
  float16,
  bfloat16,
  float32,
  float64,
  int32,
  int64,
  int8,
  uint16,
  uint8,
  boolean
};

/// The CPU, or one CUDA GPU.
struct Device {
  int ordinal = -1;

  static constexpr Device cpu() { return {}; }
  static constexpr Device cuda(int ordinal = 0) { return {ordinal}; }
  constexpr bool is_cuda() const { return ordinal >= 0; }
  bool operator==(const Device&) const = default;
};

/// Describes memory that someone else owns. Strides are in elements.
struct TensorView {
  static constexpr int max_rank = 6;

  void* data = nullptr;
  DType dtype = DType::float32;
  Device device;
  int rank = 0;
  std::array<std::int64_t, max_rank> shape{};
  std::array<std::int64_t, max_rank> strides{};

  TensorView() = default;

  /// A contiguous, row-major tensor. Operators write only to their outputs.
  TensorView(const void* data, DType dtype, std::span<const std::int64_t> shape,
             Device device = Device::cpu());
  TensorView(const void* data, DType dtype, std::initializer_list<std::int64_t> shape,
             Device device = Device::cpu())
      : TensorView(data, dtype, std::span(shape.begin(), shape.size()), device) {}
};

/// What a call on a GPU needs from its caller. Calls on the CPU ignore it.
struct Execution {
  void* stream = nullptr;     ///< a CUstream or cudaStream_t of the GPU's primary context
  void* workspace = nullptr;  ///< device memory, aligned to 16 bytes; its contents do not matter
  std::size_t workspace_size = 0;
};

/// Waits for all work on a GPU, and throws if a call was given a bad value there, such as an index
/// that is out of range. Without this, the next call on that GPU throws. For the CPU it does
/// nothing.
void synchronize(Device device);

/// The same for every GPU that Vicino has used.
void synchronize();

}  // namespace vicino
