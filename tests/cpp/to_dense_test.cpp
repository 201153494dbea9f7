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
}

VICINO_ON_EACH_DEVICE(ToDense, 4);

}  // namespace
}  // namespace vicino::test
