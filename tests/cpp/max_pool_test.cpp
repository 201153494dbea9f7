// max_pool2d against its definition.
#include <cmath>

#include "ops/max_pool2d/max_pool2d.hpp"
#include "support.hpp"

namespace vicino::test {
namespace {

class MaxPool : public OnDevice {};

// A 3x3 window with a stride of 2 and a padding of 1.
TEST_P(MaxPool, MatchesItsDefinition) {
  constexpr int images = 2, channels = 24, height = 9, width = 12;
  constexpr int out_height = 5, out_width = 6;
  const auto dtype = static_cast<DType>(kind());
  Tensor x(dtype, {images, channels, height, width}, Tensor::Layout::some_channels);
  Tensor out(dtype, {images, channels, out_height, out_width}, Tensor::Layout::channels_last);
  Random random(kind());
  for (std::int64_t i = 0; i < x.size(); ++i) x.set(i, random.uniform() - 0.8);
  run(ops::MaxPool2d({x.on(device()), {3, 3}, {2, 2}, {1, 1}, {out.on(device())}}), {});
  out.fetch();

  for (int i = 0; i < out.size(); ++i) {
    const int plane = i / (out_height * out_width);
    double expected = -INFINITY;
    for (int tap = 0; tap < 9; ++tap) {
      const int row = 2 * (i / out_width % out_height) + tap / 3 - 1;
      const int column = 2 * (i % out_width) + tap % 3 - 1;
      if (row < 0 || row >= height || column < 0 || column >= width) continue;
      expected = std::max(expected, x.get((plane * height + row) * width + column));
    }
    ASSERT_EQ(out.get(i), expected) << "element " << i;
  }
}

VICINO_ON_EACH_DEVICE(MaxPool, 3);

}  // namespace
}  // namespace vicino::test
