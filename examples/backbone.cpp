// From a LiDAR sweep to a sparse backbone's output, on the CPU. The sweep is a KITTI .bin file, or
// without an argument, rings on a plane. Weights are random.
#include <cmath>
#include <fstream>
#include <iostream>
#include <random>
#include <vector>

#include "vicino/vicino.hpp"

using vicino::DType;
using vicino::TensorView;

namespace {

// Rows of x, y, z and reflectance.
std::vector<float> read_sweep(const char* path) {
  std::vector<float> rows;
  std::ifstream file(path, std::ios::binary);
  if (!file) throw std::runtime_error(std::string(path) + " cannot be read");
  for (float row[4]; file.read(reinterpret_cast<char*>(row), sizeof(row));) {
    rows.insert(rows.end(), row, row + 4);
  }
  return rows;
}

std::vector<float> rings() {
  std::vector<float> rows;
  for (int i = 0; i < 64 * 1000; ++i) {
    const float range = 4 + 0.5F * static_cast<float>(i % 64);
    const float angle = 0.0001F * static_cast<float>(i);
    rows.insert(rows.end(), {range * std::cos(angle), range * std::sin(angle), -1.7F, 0.3F});
  }
  return rows;
}

struct Features {
  Features(std::int64_t rows, std::int64_t channels)
      : values(rows * channels), view(values.data(), DType::float32, {rows, channels}) {}

  std::vector<float> values;
  TensorView view;
};

Features convolve(const Features& in, const vicino::SparseMap& map, std::int64_t filters) {
  static std::mt19937 random;
  const std::int64_t channels = in.view.shape[1];
  std::normal_distribution<float> normal(0, 0.5F / std::sqrt(static_cast<float>(channels)));
  std::vector<float> weight(filters * 27 * channels);
  for (float& value : weight) value = normal(random);
  Features out(map.sites().shape[0], filters);
  vicino::sparse_conv({in.view, {weight.data(), DType::float32, {filters, 27, channels}}}, map,
                      out.view, {.activation = vicino::Activation::relu});
  return out;
}

}  // namespace

int main(int count, char** arguments) try {
  const std::vector<float> sweep = count > 1 ? read_sweep(arguments[1]) : rings();
  const std::int64_t points = std::ssize(sweep) / 4;
  const TensorView rows(sweep.data(), DType::float32, {points, 4});
  TensorView xyz = rows;
  xyz.shape[1] = 3;

  std::vector<int> cells(4 * points);
  std::vector<int> voxels(points);
  int needed = 0;
  TensorView sites(cells.data(), DType::int32, {points, 4});
  const TensorView voxel_of_point(voxels.data(), DType::int32, {points});
  vicino::voxelize(xyz, {.size = {0.1, 0.1, 0.2}},
                   {sites, voxel_of_point, {&needed, DType::int32, {}}});
  sites.shape[0] = needed;
  Features features(needed, 4);
  vicino::voxel_pool(rows, voxel_of_point, features.view);

  std::vector<vicino::SparseMap> maps;  // which own the sites of later stages
  for (const std::int64_t filters : {16, 32, 64}) {
    const vicino::SparseMap same(sites, {.kernel = {3, 3, 3}, .submanifold = true});
    features = convolve(convolve(features, same, filters), same, filters);
    maps.emplace_back(sites, vicino::SparseMapOptions{
                                 .kernel = {3, 3, 3}, .stride = {2, 2, 2}, .padding = {1, 1, 1}});
    features = convolve(features, maps.back(), filters);
    sites = maps.back().sites();
    std::cout << sites.shape[0] << " sites of " << filters << " channels\n";
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
