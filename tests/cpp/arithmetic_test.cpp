// The arithmetic that the host and the device share.
#include <cmath>
#include <numeric>
#include <random>

#include "points/ball.hpp"
#include "support.hpp"

namespace vicino::test {
namespace {

using namespace kernels;

template <class T>
void check_every_value(double one_ulp_above_one) {
  EXPECT_EQ(widen(T{static_cast<u16>(narrow<T>(1).bits + 1)}), one_ulp_above_one);
  for (u16 bits = 0; bits < infinity_bits<T>; ++bits) {
    const float value = widen(T{bits});
    ASSERT_EQ(narrow<T>(value).bits, bits);
    ASSERT_EQ(narrow<T>(-value).bits, bits | 0x8000);
    ASSERT_EQ(widen(T{static_cast<u16>(bits | 0x8000)}), -value);
    const float next = widen(T{static_cast<u16>(bits + 1)});
    if (std::isinf(next)) continue;
    const float tie = std::midpoint(value, next);
    ASSERT_EQ(narrow<T>(tie).bits, bits + bits % 2);
    ASSERT_EQ(narrow<T>(std::nextafter(tie, 0.0F)).bits, bits);
    ASSERT_EQ(narrow<T>(std::nextafter(tie, INFINITY)).bits, bits + 1);
  }
  EXPECT_TRUE(std::isnan(widen(narrow<T>(NAN))));
  EXPECT_EQ(widen(narrow<T>(3.4028e38F)), INFINITY);
}

TEST(Convert, Float16RoundsToNearestEven) {
  check_every_value<Float16>(1 + 0x1p-10);
  EXPECT_EQ(widen(Float16{1}), 0x1p-24);
  EXPECT_EQ(widen(narrow<Float16>(65519)), 65504);
  EXPECT_EQ(widen(narrow<Float16>(65520)), INFINITY);
}

TEST(Convert, BFloat16RoundsToNearestEven) { check_every_value<BFloat16>(1 + 0x1p-7); }

// Points on a ball's very surface, at every scale and distance from the origin.
template <class Scalar>
void check_coverage(Type type, int max_exponent) {
  std::mt19937 engine(5);
  std::uniform_real_distribution<> uniform(-1, 1);
  std::vector<int> starts((1 << min_bucket_bits) + 1);
  std::iota(starts.begin(), starts.end(), 0);  // so that a run is a range of buckets
  int inside = 0;
  for (int trial = 0; trial < 300'000; ++trial) {
    const double radius = std::exp2(uniform(engine) * max_exponent);
    const double far = radius * std::exp2(std::abs(uniform(engine)) * 60);
    const std::array direction{uniform(engine), uniform(engine) * (trial % 2), uniform(engine)};
    const double step = radius / std::hypot(direction[0], direction[1], direction[2]);
    const auto cast = [](double value) { return static_cast<Scalar>(value); };
    const Point<Scalar> query{cast(far * uniform(engine)), cast(radius * uniform(engine)),
                              cast(far * uniform(engine))};
    const Point<Scalar> point{cast(query.x + step * direction[0]),
                              cast(query.y + step * direction[1]),
                              cast(query.z + step * direction[2])};
    const double limit = ball_limit(radius, true, type);
    if (!query.valid() || !point.valid() || !(squared_distance(point, query) <= limit)) continue;
    ++inside;

    const GridShape shape =
        grid_shape(ball_limit(radius * (1 + trial % 3), true, type), type, 1, 1);
    const auto bucket = static_cast<int>(shape.bucket(trial, shape.position(point)));
    int times = 0;
    grid_lookup(shape, starts.data(), limit, type)
        .for_each_run(trial, query, [&](int begin, int end) {
          times += begin <= bucket && bucket < end ? 1 : 0;
        });
    ASSERT_EQ(times, 1) << "trial " << trial;
  }
  EXPECT_GT(inside, 100'000);
}

TEST(Grid, EveryNeighbourIsInExactlyOneRun) {
  check_coverage<float>(Type::float32, 90);
  check_coverage<double>(Type::float64, 600);
}

}  // namespace
}  // namespace vicino::test
