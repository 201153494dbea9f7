// Pools three points' features around one query: on the CPU, or with an argument on the GPU.
#include <array>
#include <iostream>

#include "vicino/typed.hpp"

namespace {

struct Point {
  float x, y, z;
  std::array<float, 2> features;
};

constexpr std::array<Point, 3> cloud{
    {{0, 0, 0, {1, 20}}, {0.3F, 0, 0, {7, 10}}, {5, 5, 5, {9, 9}}}};
constexpr std::array<Point, 1> queries{{{0.1F, 0, 0, {}}}};
constexpr double radius = 0.5;

void pool_on_cpu() {
  const auto [values, counts] =
      vicino::ball_pool(cloud, queries, vicino::view(cloud, &Point::features), radius);
  std::cout << values(0, 0) << ' ' << values(0, 1) << " from " << counts[0] << " points\n";
}

// With the output and the workspace given, the call only queues its work.
void pool_on_gpu() {
  const auto gpu = vicino::Device::cuda(0);
  const auto upload = [&](const auto& host) {
    vicino::DeviceBuffer buffer(gpu, sizeof(host));
    buffer.upload(host.data());
    return buffer;
  };
  std::array<float, 2> pooled{};
  const std::array buffers{upload(cloud), upload(queries), upload(pooled)};
  const std::span points(static_cast<const Point*>(buffers[0].data()), cloud.size());
  const auto p = vicino::view(points, gpu);
  const auto q = vicino::view(std::span(static_cast<const Point*>(buffers[1].data()), 1), gpu);
  const auto f = vicino::view(points, &Point::features, gpu).input();
  const vicino::View out(static_cast<float*>(buffers[2].data()), {1, 2}, gpu);

  const vicino::DeviceBuffer workspace(gpu, vicino::ball_pool_workspace_size(p, q, f, radius));
  vicino::ball_pool(p, q, f, radius, {out}, {.reduce = vicino::Reduce::mean},
                    {.workspace = workspace.data(), .workspace_size = workspace.size()});
  buffers[2].download(pooled.data());
  std::cout << pooled[0] << ' ' << pooled[1] << '\n';
}

}  // namespace

int main(int argc, char**) {
  try {
    argc > 1 ? pool_on_gpu() : pool_on_cpu();
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
