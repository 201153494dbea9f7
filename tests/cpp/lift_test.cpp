// lift against the pinhole model.
#include <cmath>

#include "support.hpp"

namespace vicino::test {
namespace {

class Lift : public OnDevice {};

TEST_P(Lift, MatchesThePinholeModel) {
  const DType dtype = std::array{DType::float32, DType::float16, DType::float64}.at(kind());
  constexpr int images = 2, height = 13, width = 21;
  constexpr Intrinsics camera{.fx = 30, .fy = 28, .cx = 10.5, .cy = 6};
  constexpr double scale = 4;
  Tensor depth(dtype, {images, height, width},
               kind() == 1 ? Tensor::Layout::padded_rows : Tensor::Layout::dense);
  Random random(kind());
  for (std::int64_t i = 0; i < depth.size(); ++i) {
    depth.set(i, i % 9 == 0 ? random.one_of<double>({0, -1, NAN, INFINITY}) : 2 + random.uniform());
  }
  const TensorView view = depth.on(device());
  Tensor points(lift_output(view).dtype, {images, height * width, 3});
  lift(view, camera, scale, points.on(device()));
  points.fetch();

  for (int i = 0; i < depth.size(); ++i) {
    const int u = i % width;
    const int v = i / width % height;
    const double z = depth.get(i) / scale;
    const std::array expected{(u - camera.cx) * z / camera.fx, (v - camera.cy) * z / camera.fy, z};
    for (int axis = 0; axis < 3; ++axis) {
      const double result = points.get(3 * i + axis);
      if (i % 9 == 0) {
        ASSERT_TRUE(std::isnan(result)) << "pixel " << i;
      } else {
        ASSERT_NEAR(result, expected[axis], dtype == DType::float64 ? 1e-15 : 1e-7)
            << "pixel " << i;
      }
    }
  }
}

VICINO_ON_EACH_DEVICE(Lift, 3);

}  // namespace
}  // namespace vicino::test
