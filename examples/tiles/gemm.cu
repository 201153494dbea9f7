// out = relu(scale * a b^T + bias + residual), for a (M,K) and b (N,K). gemm.cpp runs it.
#include "vicino/tile.cuh"

void gemm(Matrix<tile, Operand::a> a, Matrix<tile, Operand::b> b, float scale,
          Tensor<const Element, 1> bias, Tensor<const Element, 2> residual,
          Tensor<Element, 2> out) {
  const int top = blockIdx.x * tile.m;
  const int left = blockIdx.y * tile.n;
  auto sums = tile_product<tile>(a.from(top), b.from(left), a.steps());
  sums.apply([&](int, int, float sum) { return scale * sum; });
  store<Nonlinearity::relu>(out, top, left, sums, bias, residual);
}
