// A kernel reports what the CPU would have refused, and `synchronize` raises it once.
#include "support.hpp"

namespace vicino::test {
namespace {

class GpuBadValue : public testing::Test {
 protected:
  void SetUp() override { VICINO_NEEDS_GPU(); }

  void expect_reported(const std::string& text) const {
    EXPECT_TRUE(fails_with(Error::Kind::value, text, [&] { synchronize(gpu); }));
    EXPECT_NO_THROW(synchronize(gpu));
  }

  const Device gpu = Device::cuda();
  Random random{0};
};

TEST_F(GpuBadValue, AnIndexOutOfRangeIsReported) {
  Tensor features = random_signs(random, DType::float32, {5, 3});
  Tensor indices = random_signs(random, DType::int32, {4, 2});
  indices.set(6, 5);
  Tensor out(DType::float32, {4, 2, 3});
  group(features.on(gpu), indices.on(gpu), out.on(gpu));
  expect_reported("indices holds 5");
}

TEST_F(GpuBadValue, ALengthPastItsCloudIsReported) {
  Tensor points = random_signs(random, DType::float32, {2, 20, 3});
  Tensor lengths(DType::int32, {2});
  lengths.set(0, 20);
  lengths.set(1, 21);
  Tensor samples(DType::int32, {2, 4});
  const Clouds clouds = Clouds::padded(points.on(gpu), lengths.on(gpu));
  const Workspace workspace(gpu, farthest_points_workspace_size(clouds));
  farthest_points(clouds, samples.on(gpu), 0, workspace.execution);
  expect_reported("point_lengths");
}

TEST_F(GpuBadValue, ARepeatedSiteIsReported) {
  Tensor sites(DType::int32, {3, 4});
  for (int i = 0; i < sites.size(); ++i) sites.set(i, i / 4 % 2);
  const TensorView on_gpu = sites.on(gpu);
  const SparseMapOptions window{.kernel = {3, 3, 3}, .submanifold = true};
  const Workspace storage(gpu, SparseMap::storage_size(on_gpu, window));
  const SparseMap map(on_gpu, window, storage.execution);
  expect_reported("repeats an earlier row");
}

}  // namespace
}  // namespace vicino::test
