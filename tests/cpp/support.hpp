// Tensors that own their memory, and checks that several test files use.
#pragma once

#include <gtest/gtest.h>

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "base/tensor.hpp"
#include "vicino/vicino.hpp"

namespace vicino::test {

// Empty if there is a card.
std::string why_no_gpu();

#define VICINO_NEEDS_GPU() \
  if (const std::string why = why_no_gpu(); !why.empty()) GTEST_SKIP() << why

class TemporaryFolder {
 public:
  TemporaryFolder();
  ~TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  std::filesystem::path path;
};

// A tensor in host memory. Its bytes start as a pattern that is no plausible result.
class Tensor {
 public:
  enum class Layout { dense, padded_rows, offset, columns_first, reversed };

  Tensor(DType dtype, const std::vector<std::int64_t>& shape, Layout layout = Layout::dense);

  std::int64_t size() const;

  // By position in row-major order.
  void set(std::int64_t i, double value);
  double get(std::int64_t i) const;
  std::uint64_t bits(std::int64_t i) const;

  // On a card, a view of a fresh copy, which `fetch` brings back.
  TensorView on(Device device);
  void fetch();

 private:
  std::size_t byte_offset(std::int64_t i) const;

  TensorView view_;
  std::size_t start_ = 0;
  std::vector<unsigned char> bytes_;
  std::unique_ptr<DeviceBuffer> copy_;
};

template <class Call>
testing::AssertionResult fails_with(Error::Kind kind, const std::string& text, Call call) {
  try {
    call();
  } catch (const Error& error) {
    if (error.kind() == kind && std::string(error.what()).find(text) != std::string::npos) {
      return testing::AssertionSuccess();
    }
    return testing::AssertionFailure() << "another error: " << error.what();
  }
  return testing::AssertionFailure() << "no error";
}

}  // namespace vicino::test
