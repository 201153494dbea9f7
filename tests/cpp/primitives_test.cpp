#include "primitives.hpp"

#include "cuda/launch.hpp"
#include "ptx/convert.hpp"
#include "support.hpp"

namespace vicino::test {
namespace {

using namespace kernels;

struct Results {
  std::array<float, 4> floats;
  std::array<Float16, 4> halves;
  std::array<BFloat16, 4> brains;
  int dot;
  std::array<Float16, 2> half_ties;
  std::array<BFloat16, 2> brain_ties;
};

template <class T, std::size_t size>
std::vector<float> widened(const std::array<T, size>& values) {
  std::vector<float> result;
  result.reserve(size);
  for (const T value : values) result.push_back(widen(value));
  return result;
}

class GpuPrimitives : public testing::TestWithParam<int> {};

TEST_P(GpuPrimitives, AreRightUnderContention) {
  VICINO_NEEDS_PATH(GetParam());
  const cuda::Gpu& gpu = gpu_as(GetParam());
  const cuda::ContextScope scope(gpu);
  static const cuda::Module module(primitives_program());
  const DeviceBuffer buffer(Device::cuda(), sizeof(Results));
  for (int run = 0; run < 50; ++run) {
    Results results{};
    buffer.upload(&results);
    void* memory = buffer.data();
    cuda::launch({module}, {8, 32}, static_cast<const void*>(&memory), gpu, nullptr);
    buffer.download(&results);
    const std::vector<float> sums{256, -512, 1024, -128};
    ASSERT_EQ(widened(results.floats), sums);
    ASSERT_EQ(widened(results.halves), sums);
    ASSERT_EQ(widened(results.brains), sums);
    ASSERT_EQ(results.dot, 128 * 128 + 127 * 127 + 6 - 5 + 32);
    ASSERT_EQ(widened(results.half_ties), (std::vector<float>{2048, 2052}));
    ASSERT_EQ(widened(results.brain_ties), (std::vector<float>{256, 260}));
  }
}

INSTANTIATE_TEST_SUITE_P(Paths, GpuPrimitives, testing::Values(75, 80, 90));

}  // namespace
}  // namespace vicino::test
