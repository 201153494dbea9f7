// A float16 matrix product, C = A B^T, from the tile layer that the convolutions use.
//   nvcc -std=c++20 -arch=native -I kernels examples/gemm.cu -o gemm && ./gemm
#include <cstdio>
#include <vector>

#include "tile/pipeline.cuh"

using namespace vicino::kernels;

constexpr Tile tile{.type = Type::float16,
                    .multiplier = Multiplier::mma,
                    .m = 128,
                    .n = 128,
                    .k = 32,
                    .stages = 3,
                    .threads = 128};

// A is m x k and B is n x k, row-major. k and n are multiples of 8.
__global__ __launch_bounds__(tile.threads) void gemm(const Float16* a, const Float16* b, float* c,
                                                     int m, int n, int k) {
  const int top = blockIdx.x * tile.m;
  const int left = blockIdx.y * tile.n;
  const MatrixLoader<tile, Operand::a> rows(a, top, m, k / 8);
  const MatrixLoader<tile, Operand::b> columns(b, left, n, k / 8);
  tile_product<tile>(rows, columns, ceil_div(k, tile.k)).for_each_run([&](int column) {
    return [=](int row, const Pack<float, 8>& sums) {
      if (top + row >= m || left + column >= n) return;
      reinterpret_cast<Pack<float, 8>&>(c[i64{top + row} * n + left + column]) = sums;
    };
  });
}

template <class T>
T* upload(const std::vector<T>& host) {
  T* device = nullptr;
  cudaMalloc(&device, host.size() * sizeof(T));
  cudaMemcpy(device, host.data(), host.size() * sizeof(T), cudaMemcpyDefault);
  return device;
}

int main() {
  constexpr int m = 300, n = 200, k = 168;
  std::vector<Float16> a(m * k), b(n * k);
  for (int i = 0; i < m * k; ++i) a[i] = narrow<Float16>(i % 11 - 5);
  for (int i = 0; i < n * k; ++i) b[i] = narrow<Float16>(i % 13 - 6);
  std::vector<float> c(m * n, -1e9F);

  float* result = upload(c);
  const dim3 blocks(ceil_div(m, tile.m), ceil_div(n, tile.n));
  gemm<<<blocks, tile.threads, tile.shared_bytes()>>>(upload(a), upload(b), result, m, n, k);
  cudaMemcpy(c.data(), result, c.size() * sizeof(float), cudaMemcpyDefault);

  int wrong = 0;
  for (int i = 0; i < m * n; ++i) {
    float sum = 0;
    for (int j = 0; j < k; ++j) sum += widen(a[i / n * k + j]) * widen(b[i % n * k + j]);
    wrong += c[i] != sum;
  }
  std::printf("%d of %d wrong; %s\n", wrong, m * n, cudaGetErrorString(cudaGetLastError()));
  return wrong != 0;
}
