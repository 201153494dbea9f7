// Runs gemm.cu, whose path is the argument, on a CUDA GPU.
#include <fstream>
#include <iostream>
#include <iterator>
#include <vector>

#include "vicino/vicino.hpp"

int main(int count, char** arguments) try {
  std::ifstream file(count == 2 ? arguments[1] : "");
  if (!file) throw std::runtime_error("usage: gemm PATH/TO/gemm.cu");
  const vicino::Kernel gemm({std::istreambuf_iterator(file), {}}, "gemm",
                            {.dtype = vicino::DType::float32, .file = "gemm.cu"});

  constexpr std::int64_t size = 200;
  std::vector<float> host(size * size, 1);
  const vicino::DeviceBuffer ones(vicino::Device::cuda(), host.size() * sizeof(float));
  const vicino::DeviceBuffer out(ones.device(), ones.size());
  ones.upload(host.data());
  const auto view = [](const vicino::DeviceBuffer& buffer,
                       std::initializer_list<std::int64_t> shape) {
    return vicino::TensorView(buffer.data(), vicino::DType::float32, shape, buffer.device());
  };

  const vicino::TensorView square = view(ones, {size, size});
  gemm({{square, square, 0.5, view(ones, {size}), square, view(out, {size, size})}});
  out.download(host.data());
  std::cout << "0.5 * 200 + 1 + 1 = " << host.back() << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
