// Pools three points' features around one query: on the CPU, or with an argument on the GPU.
#include <array>
#include <iostream>

#include "vicino/vicino.hpp"

using vicino::DType;
using vicino::TensorView;

namespace {

constexpr std::array<float, 9> points{0, 0, 0, 0.3F, 0, 0, 5, 5, 5};
constexpr std::array<float, 3> query{0.1F, 0, 0};
constexpr std::array<float, 6> features{1, 20, 7, 10, 99, 99};
constexpr double radius = 0.5;

void pool_on_cpu() {
  std::array<float, 2> pooled{};
  int count = 0;
  vicino::ball_pool(TensorView(points.data(), DType::float32, {3, 3}),
                    TensorView(query.data(), DType::float32, {1, 3}),
                    TensorView(features.data(), DType::float32, {3, 2}), radius,
                    {.values = TensorView(pooled.data(), DType::float32, {1, 2}),
                     .counts = TensorView(&count, DType::int32, {1})});
  std::cout << pooled[0] << ' ' << pooled[1] << " from " << count << " points\n";
}

void pool_on_gpu() {
  const auto gpu = vicino::Device::cuda(0);
  const auto upload = [&](const auto& host) {
    vicino::DeviceBuffer buffer(gpu, sizeof(host));
    buffer.upload(host.data());
    return buffer;
  };
  std::array<float, 2> pooled{};
  const std::array buffers{upload(points), upload(query), upload(features), upload(pooled)};
  const TensorView p(buffers[0].data(), DType::float32, {3, 3}, gpu);
  const TensorView q(buffers[1].data(), DType::float32, {1, 3}, gpu);
  const TensorView f(buffers[2].data(), DType::float32, {3, 2}, gpu);
  const TensorView out(buffers[3].data(), DType::float32, {1, 2}, gpu);

  const vicino::DeviceBuffer workspace(gpu, vicino::ball_pool_workspace_size(p, q, f, radius));
  vicino::ball_pool(p, q, f, radius, {out}, {.reduce = vicino::Reduce::mean},
                    {.workspace = workspace.data(), .workspace_size = workspace.size()});
  buffers[3].download(pooled.data());
  std::cout << pooled[0] << ' ' << pooled[1] << '\n';
}

}  // namespace

int main(int argc, char**) {
  try {
    argc > 1 ? pool_on_gpu() : pool_on_cpu();
  } catch (const vicino::Error& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
