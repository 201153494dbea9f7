// Three TF32 products against FMA, through the batched product. The GPU runs as sm_80 for the one,
// and as sm_75 for the other.
#include <cfloat>

#include "cuda/gpu.hpp"
#include "ops/batched_product/batched_product.hpp"
#include "support.hpp"

namespace vicino::test {
namespace {

constexpr int side = 32;

// Its kind tells whether the operands lie along k, or transposed.
class Tf32x3 : public OnDevice {
 protected:
  void SetUp() override { VICINO_NEEDS_PATH(80); }

  template <class Draw>
  void fill(int depth, Draw draw) {
    using enum Tensor::Layout;
    a = Tensor(DType::float32, {side, depth}, kind() == 0 ? dense : columns_first);
    b = Tensor(DType::float32, {depth, side}, kind() == 0 ? columns_first : dense);
    for (int i = 0; i < side * depth; ++i) {
      a.set(i, draw());
      b.set(i, draw());
    }
  }

  Tensor product_as(int arch) {
    const cuda::Gpu& gpu = gpu_as(arch);
    const Limits limits = limits_of(gpu);
    EXPECT_EQ(limits.exact_multiplier(kernels::Type::float32) == kernels::Multiplier::tf32x3,
              arch == 80);
    Tensor out(DType::float32, {side, side});
    run_plan(ops::BatchedProduct({a.on(device()), b.on(device())}).plan(limits),
             {{out.on(device()).data}}, &gpu);
    out.fetch();
    return out;
  }

  // The root of the sum of squares, against float64.
  double error_of(const Tensor& out) const {
    const auto depth = static_cast<int>(a.size() / side);
    double squares = 0;
    for (int i = 0; i < out.size(); ++i) {
      double sum = 0;
      for (int k = 0; k < depth; ++k)
        sum += a.get(i / side * depth + k) * b.get(k * side + i % side);
      squares += std::pow(out.get(i) - sum, 2);
    }
    return std::sqrt(squares);
  }

  Random random{kind()};
  Tensor a{DType::float32, {}}, b{DType::float32, {}};
};

TEST_P(Tf32x3, ItErrsAtMostTwiceAsMuchAsFma) {
  for (const int depth : {4, 16, 20, 64, 600}) {
    for (const double centre : {0.0, 1.0, 30.0}) {
      fill(depth, [&] { return centre + random.uniform(); });
      EXPECT_LE(error_of(product_as(80)), 2 * error_of(product_as(75))) << depth << ' ' << centre;
    }
  }
}

TEST_P(Tf32x3, SmallIntegersAreExact) {
  fill(48, [&] { return random.below(1001) - 500; });
  EXPECT_EQ(error_of(product_as(80)), 0);
}

TEST_P(Tf32x3, InfinitiesAndNansAreThoseOfFma) {
  fill(48, [&] { return random.below(4) == 0 ? 0 : random.uniform() / 2; });
  for (int i = 0; const double special : {HUGE_VAL, -HUGE_VAL, double{NAN}, double{FLT_MAX}}) {
    a.set(i * 48 + 5 * i, special);
    b.set((40 + i) * side + i, special);
    ++i;
  }
  a.set(20, -HUGE_VAL);
  const Tensor found = product_as(80);
  const Tensor expected = product_as(75);
  for (int i = 0; i < found.size(); ++i) {
    if (std::isfinite(expected.get(i))) {
      ASSERT_NEAR(found.get(i), expected.get(i), 1e-6 * (1 + std::abs(expected.get(i)))) << i;
    } else {
      ASSERT_TRUE(std::isnan(expected.get(i)) ? std::isnan(found.get(i))
                                              : found.get(i) == expected.get(i))
          << i;
    }
  }
}

VICINO_ON_GPU(Tf32x3, 2);

}  // namespace
}  // namespace vicino::test
