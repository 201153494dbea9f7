// One small kernel for each way in which the tile layer's parts combine. test_kernel.py runs them.
#include "vicino/tile.cuh"

using Out = Tensor<Widened<Element>, 2>;
using Indices = Tensor<const int, 1>;
constexpr Order transposed = Order::transposed;

int top() { return blockIdx.x * tile.m; }
int left() { return blockIdx.y * tile.n; }

// ----
// a b^T
void plain(Matrix<tile, Operand::a> a, Matrix<tile, Operand::b> b, Out out) {
  store(out, top(), left(), tile_product<tile>(a.from(top()), b.from(left()), a.steps()));
}

// ----
// relu(a b^T) c^T, where b has tile.n rows
void chained(Matrix<tile, Operand::a> a, Matrix<tile, Operand::b> b, Matrix<tile, Operand::b> c,
             Out out) {
  auto hidden = tile_product<tile.chained()>(a.from(top()), b.from(0), a.steps());
  hidden.apply([](int, int, float sum) { return activate(Nonlinearity::relu, sum); });
  store(out, top(), left(), chained_product<tile.chained()>(hidden, c.from(left())));
}

// ----
// a[of_a] b^T, and a b[of_b]^T
void gathered(Matrix<tile, Operand::a> a, Matrix<tile, Operand::b> b, Indices of_a, Indices of_b,
              Out out, Out other) {
  store(out, top(), left(), tile_product<tile>(a.gathered(of_a, top()), b.from(left()), a.steps()));
  store(other, top(), left(),
        tile_product<tile>(a.from(top()), b.gathered(of_b, left()), a.steps()));
}

// ----
// a^T b, and a[rows]^T b, as weight gradients are
void across(Matrix<tile, Operand::a, transposed> a, Matrix<tile, Operand::b, transposed> b,
            Indices rows, Out out, Out other) {
  store(out, top(), left(), tile_product<tile>(a.from(top()), b.from(left()), a.steps()));
  store(other, top(), left(),
        tile_product<tile>(a.gathered(rows, top()), b.from(left()), b.steps()));
}
