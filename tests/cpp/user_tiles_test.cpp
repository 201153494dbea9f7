// Users' kernels on a GPU, and through them the ways in which the tile layer's parts combine.
#include "support.hpp"

namespace vicino::test {
namespace {

// Ragged in every direction, whatever the tile.
constexpr int rows = 152, columns = 72, depth = 208;

// Expects out(i, j) to be the sum of term(i, j, k) over the k under `terms`.
void expect_product(Tensor& out, int terms, auto term) {
  out.fetch();
  for (int i = 0; i < out.size(); ++i) {
    double sum = 0;
    for (int k = 0; k < terms; ++k) sum += term(i / columns, i % columns, k);
    ASSERT_EQ(out.get(i), sum) << "row " << i / columns << ", column " << i % columns;
  }
}

class UserTiles : public OnDevice {
 protected:
  static DType dtype() {
    return std::array{DType::float16, DType::bfloat16, DType::float32}.at(kind());
  }

  Tensor signs(const std::vector<std::int64_t>& shape) {
    return random_signs(random_, dtype(), shape);
  }

  // `function` is named f. Its last parameter is the output.
  static Tensor run(const std::string& function, KernelCall call, int out_rows = rows) {
    const Kernel kernel(
        "#include \"vicino/tile.cuh\"\n"
        "using Out = Tensor<float, 2>;\n"
        "int top() { return blockIdx.x * tile.m; }\n"
        "int left() { return blockIdx.y * tile.n; }\n" +
            function,
        "f", {.dtype = dtype()});
    Tensor out(DType::float32, {out_rows, columns});
    call.arguments.emplace_back(out.on(device()));
    kernel(call, TileConfig{64, 64, 32, 3 - kind(), 128});
    return out;
  }

 private:
  Random random_{kind()};
};

TEST_P(UserTiles, ProductsAreExact) {
  Tensor a = signs({rows, depth});
  Tensor b = signs({columns, depth});
  Tensor out = run(R"(
void f(Matrix<tile, Operand::a> a, Matrix<tile, Operand::b> b, float scale, Out out) {
  auto sums = tile_product<tile>(a.from(top()), b.from(left()), a.steps());
  sums.apply([&](int, int, float sum) { return scale * sum; });
  store(out, top(), left(), sums);
})",
                   {{a.on(device()), b.on(device()), 0.5}});
  expect_product(out, depth, [&](int i, int j, int k) {
    return 0.5 * a.get(i * depth + k) * b.get(j * depth + k);
  });
}

TEST_P(UserTiles, TransposedAndGatheredProductsAreExact) {
  Tensor a = signs({depth, rows});
  Tensor b = signs({depth, columns});
  Tensor order(DType::int32, {depth});
  for (int k = 0; k < depth; ++k) order.set(k, k * 7 % depth - 1);
  Tensor out = run(R"(
void f(Matrix<tile, Operand::a, Order::transposed> a, Matrix<tile, Operand::b, Order::transposed> b,
       Tensor<const int, 1> order, Out out) {
  store(out, top(), left(), tile_product<tile>(a.gathered(order, top()), b.from(left()), b.steps()));
})",
                   {{a.on(device()), b.on(device()), order.on(device())}});
  expect_product(out, depth, [&](int i, int j, int k) {
    const auto row = static_cast<int>(order.get(k));
    return row < 0 ? 0 : a.get(row * rows + i) * b.get(k * columns + j);
  });
}

TEST_P(UserTiles, ChainedProductsAreExact) {
  constexpr int hidden = 64;
  Tensor a = signs({rows, depth});
  Tensor b = signs({hidden, depth});
  Tensor c = signs({columns, hidden});
  Tensor out = run(R"(
void f(Matrix<tile, Operand::a> a, Matrix<tile, Operand::b> b, Matrix<tile, Operand::b> c, Out out) {
  const auto first = tile_product<tile.chained()>(a.from(top()), b.from(0), a.steps());
  store(out, top(), left(), chained_product<tile.chained()>(first, c.from(left())));
})",
                   {{a.on(device()), b.on(device()), c.on(device())}});
  std::vector<double> first(rows * hidden);
  for (int i = 0; i < rows * hidden; ++i) {
    for (int k = 0; k < depth; ++k)
      first[i] += a.get(i / hidden * depth + k) * b.get(i % hidden * depth + k);
  }
  expect_product(out, hidden, [&](int i, int j, int k) {
    return first[i * hidden + k] * c.get(j * hidden + k);
  });
}

// out = the rows' maxima + their sums + a second product that starts one step into c.
TEST_P(UserTiles, RowMaximaAndSumsAreExact) {
  constexpr int hidden = 64, skipped = 32;
  Tensor a = signs({rows, skipped});
  Tensor b = signs({hidden, skipped});
  Tensor c = signs({columns, skipped + hidden});
  Tensor out = run(R"(
void f(Matrix<tile, Operand::a> a, Matrix<tile, Operand::b> b, Matrix<tile, Operand::b> c, Out out) {
  const auto first = tile_product<tile.chained()>(a.from(top()), b.from(0), a.steps());
  auto totals = row_sums(first);
  totals.apply([maxima = row_maxima(first)](int row, float sum) { return sum + 100 * maxima[row]; });
  auto start = zero_sums<tile.chained()>(c.from(left()));
  start.apply([&](int row, int, float) { return totals[row]; });
  store(out, top(), left(), chained_product<tile.chained()>(first, skip_steps(c.from(left()), 1), start));
})",
                   {{a.on(device()), b.on(device()), c.on(device())}});
  std::vector first(rows, std::vector<double>(hidden));
  for (int i = 0; i < rows * hidden; ++i) {
    for (int k = 0; k < skipped; ++k)
      first[i / hidden][i % hidden] +=
          a.get(i / hidden * skipped + k) * b.get(i % hidden * skipped + k);
  }
  expect_product(out, hidden, [&](int i, int j, int k) {
    return first[i][k] * (1 + c.get(j * (skipped + hidden) + skipped + k)) +
           (k == 0 ? 100 * std::ranges::max(first[i]) : 0);
  });
}

TEST_P(UserTiles, ConvolutionsAreExact) {
  constexpr int side = 9, channels = 32;
  Tensor x = signs({1, side, side, channels});
  Tensor weight = signs({columns, 9 * channels});
  Tensor out = run(R"(
void f(Windows<tile, Window{3, 1, 1}> x, Matrix<tile, Operand::b> weight, Out out) {
  store(out, top(), left(), tile_product<tile>(x.from(top()), weight.from(left()), x.steps()));
})",
                   {{x.on(device()), weight.on(device())}}, side * side);
  expect_product(out, 9 * channels, [&](int pixel, int filter, int k) {
    const int row = pixel / side + k / channels / 3 - 1;
    const int column = pixel % side + k / channels % 3 - 1;
    if (std::min(row, column) < 0 || std::max(row, column) >= side) return 0.0;
    return x.get((row * side + column) * channels + k % channels) *
           weight.get(filter * 9 * channels + k);
  });
}

VICINO_ON_GPU(UserTiles, 3);

}  // namespace
}  // namespace vicino::test
