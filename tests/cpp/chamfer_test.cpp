// chamfer against every pair of points.
#include <cmath>

#include "pool_case.hpp"

namespace vicino::test {
namespace {

struct Side {
  Tensor xyz;
  std::array<int, 3> lengths;
  int axes;

  double coordinate(int cloud, int row, int axis) const {
    return xyz.get(cloud * xyz.size() / 3 + row * axes + axis);
  }
};

double mean_nearest(const Side& of, const Side& among, int cloud) {
  double total = 0;
  double count = 0;
  for (int row = 0; row < of.lengths.at(cloud); ++row) {
    double nearest = NAN;
    for (int other = 0; other < among.lengths.at(cloud); ++other) {
      double square = 0;
      for (int axis = 0; axis < of.axes; ++axis)
        square +=
            std::pow(of.coordinate(cloud, row, axis) - among.coordinate(cloud, other, axis), 2);
      nearest = std::fmin(nearest, square);
    }
    if (std::isnan(nearest)) continue;
    total += nearest;
    count += 1;
  }
  return count > 0 ? total / count : NAN;
}

class Chamfer : public OnDevice {};

// The CPU searches trees in the first kind, and measures each pair once in the others.
TEST_P(Chamfer, MatchesEveryPair) {
  const DType dtype = kind() == 1 ? DType::float64 : DType::float32;
  const int rows = std::array{600, 3000, 0, 50, 1100}.at(kind());
  const int others = kind() == 0 ? 200 : 70;
  const int axes = std::array{3, 3, 3, 6, 21}.at(kind());
  std::array sides{
      Side{random_like({nullptr, dtype, {3, rows, axes}}, 1), {rows, rows / 9, 0}, axes},
      Side{random_like({nullptr, DType::float32, {3, others, axes}}, 2), {33, others, 5}, axes}};
  sides[1].xyz.set(4, NAN);
  std::array lengths{Tensor(DType::int32, {3}), Tensor(DType::int64, {3})};
  const auto clouds_of = [&](int side) {
    for (int i = 0; i < 3; ++i) lengths.at(side).set(i, sides.at(side).lengths.at(i));
    return Clouds::padded(sides.at(side).xyz.on(device()), lengths.at(side).on(device()));
  };
  const Clouds points = clouds_of(0);
  const Clouds queries = clouds_of(1);
  Tensor out(dtype, {3});
  const Workspace workspace(device(), chamfer_workspace_size(points, queries));
  chamfer(points, queries, out.on(device()), workspace.execution);
  out.fetch();

  for (int cloud = 0; cloud < 3; ++cloud) {
    const double expected =
        mean_nearest(sides[0], sides[1], cloud) + mean_nearest(sides[1], sides[0], cloud);
    if (cloud == 2 || rows == 0) {
      EXPECT_TRUE(std::isnan(out.get(cloud)));
    } else {
      EXPECT_NEAR(out.get(cloud), expected, 4 * ulp_of(dtype) * expected);
    }
  }
}

VICINO_ON_EACH_DEVICE(Chamfer, 5);

}  // namespace
}  // namespace vicino::test
