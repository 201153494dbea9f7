// A convolution, as the product of an image's windows and the filters. tune_conv.py runs it.
//
// x is (N,H,W,C), weight is (F,taps*taps*C), and out is (N*OH*OW,F). The caller supplies `tile`,
// and the constants `taps`, `stride` and `padding`.
#include "vicino/tile.cuh"

void conv(Windows<tile, Window{taps, stride, padding}> x, Matrix<tile, Operand::b> weight,
          Tensor<Element, 2> out) {
  const int pixel = blockIdx.x * tile.m;
  const int filter = blockIdx.y * tile.n;
  const auto sums = tile_product<tile>(x.from(pixel), weight.from(filter), x.steps());
  store(out, pixel, filter, sums);
}
