// What only a C++ caller can get wrong, and the plans for a GPU.
#include "ops/ball_pool/ball_pool.hpp"
#include "points/gpu_balls.hpp"
#include "support.hpp"

namespace vicino::test {
namespace {

constexpr auto wrong_value = Error::Kind::value;

TEST(PoolArguments, OutputsAreChecked) {
  const auto pool_into = [](const PoolOutputs& outputs) {
    return [=] { ball_pool(described({9, 3}), described({4, 3}), described({9, 2}), 1, outputs); };
  };
  TensorView strided = described({4, 2});
  strided.strides = {1, 4};
  TensorView null = described({4, 2});
  null.data = nullptr;
  TensorView misaligned = described({4, 2});
  misaligned.data = static_cast<char*>(misaligned.data) + 2;
  TensorView elsewhere = described({4, 2});
  elsewhere.device = Device::cuda(1);
  EXPECT_TRUE(fails_with(wrong_value, "it must be (4, 2)", pool_into({described({4, 3})})));
  EXPECT_TRUE(fails_with(wrong_value, "contiguous", pool_into({strided})));
  EXPECT_TRUE(fails_with(wrong_value, "no data", pool_into({null})));
  EXPECT_TRUE(fails_with(wrong_value, "misaligned", pool_into({misaligned})));
  EXPECT_TRUE(
      fails_with(wrong_value, "cuda:1, but the input is on cuda:0", pool_into({elsewhere})));
  EXPECT_TRUE(fails_with(Error::Kind::type, "outputs.counts is float32",
                         pool_into({described({4, 2}), described({4})})));
}

TEST(PoolArguments, SizesPastTheLimitsAreRefused) {
  const auto pool = [](const TensorView& points, const TensorView& features) {
    return [=] { ball_pool_workspace_size(points, points, features, 1); };
  };
  EXPECT_TRUE(fails_with(wrong_value, "the limit is 1000000000",
                         pool(described({1 << 16, 1 << 16, 3}), described({1, 1, 1}))));
  EXPECT_TRUE(fails_with(wrong_value, "from 1 to 1048576",
                         pool(described({1, 3}), described({1, (1 << 20) + 1}))));
}

TEST(PoolArguments, AShortWorkspaceIsRefused) {
  EXPECT_TRUE(fails_with(wrong_value, "workspace has 0 bytes",
                         [] { return PointIndex(described({9000, 3}), 1); }));
}

Prepared plan_for(std::int64_t batch, std::int64_t points, std::int64_t queries,
                  DType dtype = DType::float32, double radius = 1) {
  return ops::BallPool({ops::pooling_of(described({batch, points, 3}, dtype),
                                        described({batch, queries, 3}, dtype), radius, {}),
                        described({batch, points, 64})})
      .plan(limits_of(90));
}

TEST(PoolPlan, SmallCloudsTakeOneLaunch) {
  EXPECT_EQ(plan_for(32, 1024, 512).launches().size(), 1U);
  EXPECT_EQ(plan_for(100'000, 8, 2).workspace, 0U);
  EXPECT_EQ(plan_for(1, 100'000, 4096).launches().size(), 5U);
}

TEST(PoolPlan, ALargePackedBatchIsNeverScanned) {
  const TensorView offsets = described({10'001}, DType::int32);
  const Clouds clouds = Clouds::packed(described({1'000'000, 3}), offsets);
  const ops::BallPool call({ops::pooling_of(clouds, clouds, 1, {}), described({1'000'000, 4})});
  EXPECT_FALSE(choose_method(call.search, limits_of(90)).scan);
}

TEST(PoolPlan, WorkspaceIsAtMost64BytesARow) {
  for (const DType dtype : {DType::float32, DType::float64}) {
    for (std::int64_t points = 1; points < 1'000'000'000; points = points * 3 / 2 + 1) {
      for (std::int64_t queries = 1; queries < 1'000'000'000; queries = queries * 3 / 2 + 1) {
        ASSERT_LE(plan_for(1, points, queries, dtype, 1e200).workspace,
                  64U * (points + queries) + (1U << 20));
      }
    }
  }
}

TEST(TreePlan, WorkspaceIsAtMost80BytesAPoint) {
  for (const DType dtype : {DType::float32, DType::float64}) {
    for (std::int64_t size = 1; size < 1'000'000'000; size = size * 3 / 2 + 1) {
      const TensorView points = described({size, 3}, dtype);
      ASSERT_LE(knn_workspace_size(points, points), 80U * size + (1U << 20));
      ASSERT_LE(farthest_points_workspace_size(points), 80U * size + (1U << 20));
    }
  }
}

TEST(TreeArguments, SizesPastTheLimitsAreRefused) {
  const TensorView points = described({9, 3});
  EXPECT_TRUE(fails_with(wrong_value, "k is 65537; it must be from 1 to 65536", [&] {
    knn(points, points, {described({9, 65537}, DType::int32), described({9, 65537})});
  }));
  EXPECT_TRUE(fails_with(wrong_value, "start is 9; it must be from 0 to 8",
                         [&] { farthest_points(points, described({2}, DType::int32), 9); }));
}

}  // namespace
}  // namespace vicino::test
