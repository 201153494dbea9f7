// Tensors that own their memory, and checks that several test files use.
#pragma once

#include <gtest/gtest.h>

#include <filesystem>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include "base/environment.hpp"
#include "call/prepared.hpp"
#include "vicino/vicino.hpp"

namespace vicino::test {

// Empty if there is a GPU.
std::string why_no_gpu();

#define VICINO_NEEDS_GPU() \
  if (const std::string why = why_no_gpu(); !why.empty()) GTEST_SKIP() << why

#define VICINO_NEEDS_PATH(path)                                                    \
  VICINO_NEEDS_GPU();                                                              \
  if (const int own = gpu_as(0).arch; (path) > own || ((path) == 90 && own != 90)) \
  GTEST_SKIP() << "this GPU cannot run that code"

// A property test of one kind of call, on one device.
class OnDevice : public testing::TestWithParam<std::tuple<Device, int>> {
 protected:
  void SetUp() override {
    if (!device().is_cuda()) return;
    VICINO_NEEDS_GPU();
  }

  static Device device() { return std::get<0>(GetParam()); }
  static int kind() { return std::get<1>(GetParam()); }
};

#define VICINO_ON_GPU(suite, kinds) \
  INSTANTIATE_TEST_SUITE_P(         \
      Gpu, suite, testing::Combine(testing::Values(Device::cuda()), testing::Range(0, kinds)))

#define VICINO_ON_EACH_DEVICE(suite, kinds)                                                    \
  INSTANTIATE_TEST_SUITE_P(                                                                    \
      Cpu, suite, testing::Combine(testing::Values(Device::cpu()), testing::Range(0, kinds))); \
  VICINO_ON_GPU(suite, kinds)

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
  enum class Layout {
    dense,
    padded_rows,
    offset,
    columns_first,
    reversed,
    channels_last,
    some_channels
  };

  Tensor(DType dtype, const std::vector<std::int64_t>& shape, Layout layout = Layout::dense);

  std::int64_t size() const;

  // By position in row-major order.
  void set(std::int64_t i, double value);
  double get(std::int64_t i) const;
  std::uint64_t bits(std::int64_t i) const;

  // On a GPU, a view of a fresh copy, which `fetch` brings back.
  TensorView on(Device device);
  void fetch();

 private:
  std::size_t byte_offset(std::int64_t i) const;

  TensorView view_;
  std::size_t start_ = 0;
  std::vector<unsigned char> bytes_;
  std::unique_ptr<DeviceBuffer> copy_;
};

// Device memory that holds rubbish.
struct Workspace {
  Tensor memory;
  Execution execution;

  Workspace(Device device, std::size_t size)
      : memory(DType::int32, {static_cast<std::int64_t>(size / 4)}),
        execution{.workspace = memory.on(device).data, .workspace_size = size} {}
};

// On a workspace of rubbish, and then waits.
void run_plan(const Prepared& call, Buffers buffers, const cuda::Gpu* gpu = nullptr);

// Runs a call on new outputs, and fetches them.
struct Results {
  std::vector<Tensor> tensors;
  std::vector<TensorView> views;  // on the call's device

  template <class Op>
  explicit Results(const Op& call) : Results(prepare(call), Op::info.counted_axis) {}
  Results(const Prepared& call, int counted_axis);
};

// A tensor on a GPU, for calls that never touch it.
inline TensorView described(std::initializer_list<std::int64_t> shape,
                            DType dtype = DType::float32) {
  alignas(16) static const char somewhere{};
  return {&somewhere, dtype, shape, Device::cuda()};
}

// Sets an environment variable for a while. Vicino takes an empty one as unset.
struct Setting {
  const char* name;
  std::string before = environment(name);

  Setting(const char* name, const std::string& value) : name(name) {
    setenv(name, value.c_str(), 1);
  }
  ~Setting() { setenv(name, before.c_str(), 1); }
};

class Random {
 public:
  explicit Random(int seed) : engine_(seed) {}

  int below(int count) { return static_cast<int>(engine_() % count); }
  double uniform() { return std::uniform_real_distribution<>(-1, 1)(engine_); }

  template <class T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[below(static_cast<int>(choices.size()))];
  }

 private:
  std::mt19937 engine_;
};

// Values of -1, 0 and 1, whose sums and products are exact in any order.
Tensor random_signs(Random& random, DType dtype, const std::vector<std::int64_t>& shape,
                    Tensor::Layout layout = Tensor::Layout::dense);

// The distance from 1 to the next value of a floating type.
double ulp_of(DType dtype);

// The first GPU, running another architecture's code (0 for its usual), as VICINO_ARCH would have
// it. With few multiprocessors, resident blocks take several turns even on a small problem.
const cuda::Gpu& gpu_as(int code_path, int multiprocessors = 0);

template <class Call>
testing::AssertionResult fails_with(Error::Kind kind, const std::string& text, const Call& call) {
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
