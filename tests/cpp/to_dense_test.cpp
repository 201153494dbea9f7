// to_dense against its definition.
#include "ops/to_dense/to_dense.hpp"

#include "support.hpp"

namespace vicino::test {
namespace {

class ToDense : public OnDevice {};

// The sites repeat, and some are padding. A cell gets its first row.
TEST_P(ToDense, MatchesItsDefinition) {
  constexpr int rows = 300, channels = 21, clouds = 2, side = 6, cells = side * side * side;
  const bool channels_first = kind() % 2 == 0;
  Random random(kind());
  Tensor features = random_signs(random, static_cast<DType>(kind()), {rows, channels});
  Tensor sites(DType::int32, {rows, 4});
  std::vector<int> first_rows(clouds * cells, -1);
  for (int row = 0; row < rows; ++row) {
    const int cloud = random.below(clouds + 1) - 1;
    const int cell = random.below(cells);
    const std::array site{cloud, cell / side / side, cell / side % side, cell % side};
    for (int axis = 0; axis < 4; ++axis) sites.set(4 * row + axis, site[axis]);
    if (cloud >= 0 && first_rows[cloud * cells + cell] < 0) first_rows[cloud * cells + cell] = row;
  }
  const Results results(ops::ToDense({.features = features.on(device()),
                                      .sites = sites.on(device()),
                                      .shape = {side, side, side},
                                      .batch_size = clouds,
                                      .channels_first = channels_first}));

  const Tensor& grid = results.tensors[0];
  for (int i = 0; i < grid.size(); ++i) {
    const int cell = channels_first ? i % cells : i / channels % cells;
    const int channel = channels_first ? i / cells % channels : i % channels;
    const int row = first_rows[i / (cells * channels) * cells + cell];
    ASSERT_EQ(grid.get(i), row < 0 ? 0 : features.get(row * channels + channel)) << "element " << i;
  }
  for (int row = 0; row < rows; ++row)
    ASSERT_EQ(results.tensors[1].get(row), std::ranges::count(first_rows, row)) << "row " << row;

  // Into the channels-last image of dense().flatten(1, 2), whose pixels may have other channels
  // too.
  const int pixel = channels * side + kind() / 2 * 3;
  Tensor image(static_cast<DType>(kind()), {clouds, side * side, pixel}, Tensor::Layout::offset);
  const Tensor untouched(static_cast<DType>(kind()), {1});
  TensorView out = image.on(device());
  out.rank = 5;
  out.shape = {clouds, channels, side, side, side};
  out.strides = {side * side * pixel, side, 1, side * pixel, pixel};
  const TensorView given = features.on(device());
  const TensorView at = sites.on(device());
  to_dense(given, at, out, Workspace(device(), to_dense_workspace_size(given, at, out)).execution);
  image.fetch();
  for (int i = 0; i < image.size(); ++i) {
    const int channel = i % pixel / side;
    const int cell = i % pixel % side * side * side + i / pixel % (side * side);
    const int row = first_rows[i / (side * side * pixel) * cells + cell];
    if (channel >= channels) {
      ASSERT_EQ(image.bits(i), untouched.bits(0));
    } else {
      ASSERT_EQ(image.get(i), row < 0 ? 0 : features.get(row * channels + channel)) << i;
    }
  }
}

VICINO_ON_EACH_DEVICE(ToDense, 4);

}  // namespace
}  // namespace vicino::test
