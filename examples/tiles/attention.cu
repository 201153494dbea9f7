// out = softmax(scale * q k^T) v, without storing the scores: FlashAttention's online softmax.
//
// q, k, v and out are (sequences * length, D), with a sequence for each head of each sample.
// D is tile.n, and `length` is a multiple of tile.m and of tile.n.
#include "vicino/tile.cuh"

constexpr Tile rows = tile.chained();  // each warp holds whole rows

void attention(Matrix<rows, Operand::a> q, Matrix<rows, Operand::b> k,
               Matrix<rows, Operand::b, Order::transposed> v, int length, float scale,
               Tensor<Element, 2> out) {
  const int top = blockIdx.x * tile.m;
  const int first_key = top / length * length;
  PerRow<rows> maxima(-1e30F), totals(0), shrink;
  auto results = zero_sums<rows>(v.from(0));

  for (int key = first_key; key < first_key + length; key += tile.n) {
    auto scores = tile_product<rows>(q.from(top), k.from(key), q.steps());
    scores.apply([&](int, int, float score) { return scale * score; });

    // Where a row's maximum rises, what has been summed so far shrinks.
    const auto found = row_maxima(scores);
    shrink.apply([&](int row, float) { return expf(fminf(maxima[row] - found[row], 0)); });
    maxima.apply([&](int row, float maximum) { return fmaxf(maximum, found[row]); });
    scores.apply([&](int row, int, float score) { return expf(score - maxima[row]); });
    const auto more = row_sums(scores);
    totals.apply([&](int row, float total) { return total * shrink[row] + more[row]; });
    results.apply([&](int row, int, float sum) { return sum * shrink[row]; });

    results = chained_product<rows>(scores, skip_steps(v.from(0), key / tile.k), results);
  }
  results.apply([&](int row, int, float sum) { return sum / totals[row]; });
  store(out, top, 0, results);
}
