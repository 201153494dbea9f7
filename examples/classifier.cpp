// Runs the PointNet++ that train_pointnet2.py saved, without Python, and compares the logits.
//
//   python examples/train_pointnet2.py --save trained
//   vicino precompile --arch sm_90 -o classifier.bundle -- ./classifier trained
//   VICINO_BUNDLE=classifier.bundle ./classifier trained cuda
#include <algorithm>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <numeric>
#include <vector>

#include "vicino/vicino.hpp"

using vicino::DType;
using vicino::TensorView;

namespace {

constexpr std::int64_t cloud_size = 512;
constexpr std::int64_t classes = 6;

std::vector<float> read_floats(const std::filesystem::path& path) {
  std::vector<float> values(file_size(path) / sizeof(float));
  std::ifstream(path, std::ios::binary)
      .read(reinterpret_cast<char*>(values.data()), std::ssize(values) * 4);
  return values;
}

// Four-byte elements on either device, which last as long as this does.
class Memory {
 public:
  explicit Memory(vicino::Device device) : device_(device) {}

  TensorView tensor(DType dtype, const std::vector<std::int64_t>& shape,
                    const float* from = nullptr) {
    std::size_t count = 1;
    for (const std::int64_t size : shape) count *= size;
    if (device_.is_cuda()) {
      const vicino::DeviceBuffer& buffer = on_gpu_.emplace_back(device_, 4 * count);
      if (from != nullptr) buffer.upload(from);
      return {buffer.data(), dtype, shape, device_};
    }
    std::vector<float>& own = on_host_.emplace_back(count);
    if (from != nullptr) std::copy_n(from, count, own.begin());
    return {own.data(), dtype, shape};
  }

  vicino::Execution workspace(std::size_t size) {
    return {.workspace = tensor(DType::int32, {static_cast<std::int64_t>(size / 4 + 1)}).data,
            .workspace_size = size};
  }

  std::vector<float> values_of(const TensorView& view) const {
    const auto* first = static_cast<const float*>(view.data);
    std::vector<float> values(view.shape[0] * view.strides[0]);
    if (!device_.is_cuda()) return {first, first + values.size()};
    std::ranges::find(on_gpu_, view.data, &vicino::DeviceBuffer::data)->download(values.data());
    return values;
  }

 private:
  vicino::Device device_;
  std::vector<vicino::DeviceBuffer> on_gpu_;
  std::vector<std::vector<float>> on_host_;
};

class Network {
 public:
  Network(vicino::Device device, std::vector<float> weights)
      : memory_(device), weights_(std::move(weights)) {}

  std::vector<float> logits(const std::vector<float>& clouds) {
    const std::int64_t count = std::ssize(clouds) / (3 * cloud_size);
    next_ = 0;
    features_.reset();
    points_ = memory_.tensor(DType::float32, {count, cloud_size, 3}, clouds.data());
    abstract(128, 0.3, 16, {{16}, {32}});
    abstract(32, 0.6, 16, {{64}});
    const std::vector<float> pooled =
        memory_.values_of(pool({.features = features_, .points = points_}, 1, {{64}, {128}}));

    const float* weight = take(classes * 128);
    const float* bias = take(classes);
    std::vector<float> result(count * classes);
    for (std::int64_t i = 0; i < count * classes; ++i) {
      const float* row = &pooled[i / classes * 128];
      result[i] = std::inner_product(row, row + 128, weight + i % classes * 128, bias[i % classes]);
    }
    return result;
  }

 private:
  // The state dict's next floats.
  const float* take(std::int64_t count) {
    next_ += count;
    if (next_ > std::ssize(weights_)) throw std::runtime_error("weights.bin is too short");
    return &weights_[next_ - count];
  }

  // A SetAbstraction of one radius.
  void abstract(std::int64_t samples, double radius, std::int64_t cap,
                const std::vector<vicino::MlpLayer>& layers) {
    const std::int64_t clouds = points_.shape[0];
    const TensorView chosen = memory_.tensor(DType::int32, {clouds, samples});
    vicino::farthest_points(points_, chosen, 0,
                            memory_.workspace(vicino::farthest_points_workspace_size(points_)));
    const TensorView centres = memory_.tensor(DType::float32, {clouds, samples, 3});
    vicino::group(points_, chosen, centres);
    const TensorView balls = memory_.tensor(DType::int32, {clouds, samples, cap});
    vicino::ball_query(
        points_, centres, radius, {balls}, {},
        memory_.workspace(vicino::ball_search_workspace_size(points_, centres, radius)));
    features_ = pool({balls, features_, points_, centres}, samples, layers);
    points_ = centres;
  }

  TensorView pool(const vicino::MlpInputs& inputs, std::int64_t groups,
                  const std::vector<vicino::MlpLayer>& layers) {
    std::int64_t width = 3 + (features_ ? features_->shape[2] : 0);
    std::int64_t count = 0;
    for (const vicino::MlpLayer& layer : layers) {
      count += layer.width * (width + 4);
      width = layer.width;
    }
    const vicino::Mlp mlp{layers, memory_.tensor(DType::float32, {count}, take(count))};
    const TensorView out = memory_.tensor(DType::float32, {points_.shape[0], groups, width});
    vicino::grouped_mlp(inputs, mlp, out,
                        memory_.workspace(vicino::grouped_mlp_workspace_size(inputs, mlp)));
    return out;
  }

  Memory memory_;
  std::vector<float> weights_;
  std::int64_t next_ = 0;
  TensorView points_;
  std::optional<TensorView> features_;
};

}  // namespace

int main(int count, char** arguments) try {
  if (count < 2) throw std::runtime_error("usage: classifier FOLDER [cuda]");
  const std::filesystem::path folder = arguments[1];
  Network network(count > 2 ? vicino::Device::cuda(0) : vicino::Device::cpu(),
                  read_floats(folder / "weights.bin"));
  const std::vector<float> logits = network.logits(read_floats(folder / "clouds.bin"));
  const auto is_close = [](float ours, float theirs) { return std::abs(ours - theirs) <= 1e-3F; };
  if (!std::ranges::equal(logits, read_floats(folder / "logits.bin"), is_close))
    throw std::runtime_error("the logits differ from torch's");
  std::cout << "The logits of " << logits.size() / classes << " clouds are torch's\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
