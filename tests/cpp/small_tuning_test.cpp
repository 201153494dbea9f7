// The tuners on small layers. They compare each candidate with a plain kernel of their own.
#include "support.hpp"

namespace vicino::test {
namespace {

class GpuSmallTuning : public testing::Test {
 protected:
  void SetUp() override { VICINO_NEEDS_GPU(); }

  static void expect_all_right(const auto& tuning) {
    ASSERT_FALSE(tuning.trials.empty());
    for (const auto& trial : tuning.trials) {
      EXPECT_EQ(trial.verdict, ConvTrial::Verdict::right) << trial.problem;
    }
    EXPECT_TRUE(tuning.stored);
  }

  const Device gpu = Device::cuda();
  Random random{0};

 private:
  TemporaryFolder cache_;
  Setting setting_{"VICINO_CACHE_DIR", cache_.path};
};

TEST_F(GpuSmallTuning, EveryConvolutionIsRight) {
  Tensor x = random_signs(random, DType::float16, {1, 8, 6, 5});
  Tensor weight = random_signs(random, DType::float16, {8, 1, 3, 3});
  Tensor bias = random_signs(random, DType::float16, {8});
  expect_all_right(tune_conv2d({x.on(gpu), weight.on(gpu), bias.on(gpu)}, {.groups = 8}));
}

TEST_F(GpuSmallTuning, EverySparseConvolutionIsRight) {
  constexpr int rows = 40, channels = 16;
  Tensor sites(DType::int32, {rows, 4});
  for (int row = 0; row < rows; ++row) {
    const std::array site{0, row / 10, row / 5 % 2, row % 5};
    for (int axis = 0; axis < 4; ++axis) sites.set(4 * row + axis, site[axis]);
  }
  const TensorView on_gpu = sites.on(gpu);
  const SparseMapOptions window{.kernel = {3, 1, 1}, .submanifold = true};
  const Workspace storage(gpu, SparseMap::storage_size(on_gpu, window));
  const SparseMap map(on_gpu, window, storage.execution);
  Tensor features = random_signs(random, DType::float16, {rows, channels});
  Tensor weight = random_signs(random, DType::float16, {channels, 3, channels});
  expect_all_right(tune_sparse_conv({features.on(gpu), weight.on(gpu)}, map));
}

}  // namespace
}  // namespace vicino::test
