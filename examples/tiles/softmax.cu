// out = softmax(x weight^T) along each row: a classifier's last layer, for up to tile.n classes.
#include "vicino/tile.cuh"

constexpr Tile rows = tile.chained();  // each warp holds whole rows

void softmax(Matrix<rows, Operand::a> x, Matrix<rows, Operand::b> weight, Tensor<Element, 2> out) {
  const int top = blockIdx.x * tile.m;
  auto scores = tile_product<rows>(x.from(top), weight.from(0), x.steps());
  scores.apply([&](int, int column, float score) { return column < weight.rows ? score : -1e30F; });
  const auto maxima = row_maxima(scores);
  scores.apply([&](int row, int, float score) { return expf(score - maxima[row]); });
  const auto totals = row_sums(scores);
  scores.apply([&](int row, int, float term) { return term / totals[row]; });
  store(out, top, 0, scores);
}
