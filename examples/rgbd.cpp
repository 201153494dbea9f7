// From an RGB-D frame to pooled features: three convolutions, lifting, sampling and ball pooling.
// On a GPU the frame's work is captured once as a CUDA graph, and replayed.
#include <cuda_fp16.h>
#include <cuda_runtime_api.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstring>
#include <deque>
#include <iostream>
#include <random>
#include <stdexcept>
#include <vector>

#include "vicino/vicino.hpp"

using vicino::DType;
using vicino::TensorView;

namespace {

constexpr int height = 480;
constexpr int width = 640;
constexpr int pixels = height * width;
constexpr int filters = 32;
constexpr int queries = 1024;
constexpr double radius = 0.1;  // metres
constexpr vicino::Intrinsics camera{525, 525, 319.5, 239.5};

void check(cudaError_t result) {
  if (result != cudaSuccess) throw std::runtime_error(cudaGetErrorString(result));
}

// Owns every buffer, on one device.
class Memory {
 public:
  explicit Memory(vicino::Device device) : device_(device) {}

  void* take(std::size_t bytes) {
    if (device_.is_cuda()) return on_gpu_.emplace_back(device_, bytes).data();
    return on_host_.emplace_back(bytes).data();
  }

  TensorView tensor(DType dtype, int element_size, std::initializer_list<std::int64_t> shape) {
    TensorView view(nullptr, dtype, shape, device_);
    view.data = take(view.shape[0] * view.strides[0] * element_size);
    return view;
  }

  // (N,C,H,W) in float16, with the channels last in memory.
  TensorView images(int n, int c, int h, int w) {
    TensorView view = tensor(DType::float16, 2, {n, c, h, w});
    view.strides = {h * w * c, 1, w * c, c};
    return view;
  }

  void copy(void* to, const void* from, std::size_t bytes, cudaStream_t stream) const {
    if (!device_.is_cuda()) return static_cast<void>(std::memcpy(to, from, bytes));
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream));
    check(cudaStreamSynchronize(stream));
  }

 private:
  vicino::Device device_;
  std::deque<vicino::DeviceBuffer> on_gpu_;
  std::deque<std::vector<char>> on_host_;
};

struct Pipeline {
  Memory& memory;
  TensorView image = memory.images(1, 4, height, width);  // red, green, blue and depth
  TensorView depth = memory.tensor(DType::uint16, 2, {height, width});
  TensorView points = memory.tensor(DType::float32, 4, {pixels, 3});
  TensorView samples = memory.tensor(DType::int32, 4, {queries});
  TensorView centres = memory.tensor(DType::float32, 4, {queries, 3});
  TensorView pooled = memory.tensor(DType::float16, 2, {queries, filters});
  TensorView features;
  vicino::ConvOptions options{.padding = {1, 1}, .activation = vicino::Activation::relu};
  std::vector<std::pair<vicino::ConvInputs, TensorView>> layers;
  vicino::Execution execution;

  Pipeline(Memory& memory, cudaStream_t stream) : memory(memory) {
    std::mt19937 random;
    std::size_t workspace = vicino::farthest_points_workspace_size(points);
    for (TensorView x = image; layers.size() < 3; x = layers.back().second) {
      const auto channels = static_cast<int>(x.shape[1]);
      std::normal_distribution<float> normal(0, std::sqrt(2.0F / (9 * channels)));
      std::vector<__half> values(9 * filters * channels);
      std::ranges::generate(values, [&] { return __float2half(normal(random)); });
      const vicino::ConvInputs inputs{x, memory.images(filters, channels, 3, 3)};
      memory.copy(inputs.weight.data, values.data(), 2 * values.size(), stream);
      layers.emplace_back(inputs, memory.images(1, filters, height, width));
      workspace = std::max(workspace, vicino::conv2d_workspace_size(inputs, options));
    }
    // Channels-last pixels are already a row of features for each point.
    features = {layers.back().second.data, DType::float16, {pixels, filters}, image.device};
    workspace =
        std::max(workspace, vicino::ball_pool_workspace_size(points, centres, features, radius));
    execution = {stream, memory.take(workspace), workspace};
  }

  // On one stream, the calls can share a workspace.
  void run() const {
    for (const auto& [inputs, out] : layers) vicino::conv2d(inputs, out, options, {}, execution);
    vicino::lift(depth, camera, 1000, points, execution);
    vicino::farthest_points(points, samples, 0, execution);
    vicino::group(points, samples, centres, execution);
    vicino::ball_pool(points, centres, features, radius, {pooled}, {}, execution);
  }
};

// A rippling wall, in millimetres, with a margin that has no readings.
void load_frame(int number, const Pipeline& pipeline, cudaStream_t stream) {
  std::vector<std::uint16_t> depth(pixels);
  std::vector<__half> image(4 * pixels);
  for (int i = 0; i < pixels; ++i) {
    const int v = i / width;
    const float ripple = std::sin(i % width / 40.0F + number) * std::cos(v / 60.0F);
    depth[i] = i % width < 16 ? 0 : static_cast<std::uint16_t>(2000 + 200 * ripple);
    std::fill_n(&image[4 * i], 3, __float2half(0.5F + ripple / 2));
    image[4 * i + 3] = __float2half(depth[i] / 1000.0F);
  }
  pipeline.memory.copy(pipeline.depth.data, depth.data(), 2 * depth.size(), stream);
  pipeline.memory.copy(pipeline.image.data, image.data(), 2 * image.size(), stream);
}

cudaGraphExec_t capture(const Pipeline& pipeline, cudaStream_t stream) {
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  pipeline.run();
  check(cudaStreamEndCapture(stream, &graph));
  check(cudaGraphInstantiateWithFlags(&executable, graph, 0));
  check(cudaGraphDestroy(graph));
  return executable;
}

}  // namespace

int main() try {
  int gpus = 0;
  const bool on_gpu = cudaGetDeviceCount(&gpus) == cudaSuccess && gpus > 0;
  cudaStream_t stream = nullptr;
  if (on_gpu) check(cudaStreamCreate(&stream));
  Memory memory(on_gpu ? vicino::Device::cuda() : vicino::Device::cpu());
  const Pipeline pipeline(memory, stream);
  cudaGraphExec_t graph = on_gpu ? capture(pipeline, stream) : nullptr;

  std::vector<__half> pooled(queries * filters);
  for (int frame = 0; frame < 3; ++frame) {
    load_frame(frame, pipeline, stream);
    const auto start = std::chrono::steady_clock::now();
    on_gpu ? check(cudaGraphLaunch(graph, stream)) : pipeline.run();
    memory.copy(pooled.data(), pipeline.pooled.data, 2 * pooled.size(), stream);
    const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start;
    double sum = 0;
    for (const __half value : pooled) sum += __half2float(value);
    std::cout << "frame " << frame << ": mean feature " << sum / pooled.size() << ", "
              << time.count() << " ms on the " << (on_gpu ? "GPU\n" : "CPU\n");
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
