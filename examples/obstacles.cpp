// Downsamples a scan, drops its stray points, and prints the clusters that remain.
#include <algorithm>
#include <iostream>
#include <random>
#include <vector>

#include "vicino/typed.hpp"

namespace {

struct Point {
  float x, y, z, intensity;
};

// Two crates of 1 m, and noise around them.
std::vector<Point> make_scan() {
  std::mt19937 random;
  const auto up_to = [&](float size) { return std::uniform_real_distribution(0.F, size)(random); };
  std::vector<Point> scan(20'100);
  for (int i = 0; i < 20'000; ++i) scan[i] = {up_to(1) + i % 2 * 5, up_to(1), up_to(1), 1};
  for (int i = 20'000; i < 20'100; ++i) scan[i] = {up_to(20), up_to(20), up_to(20), 0};
  return scan;
}

}  // namespace

int main() try {
  const std::vector<Point> scan = make_scan();

  const auto [sites, voxels] = vicino::voxelize(scan, 0.1);
  const auto thinned = vicino::voxel_pool(scan, voxels, sites.rows()).to<Point>();

  const auto [indices, squares] = vicino::knn(thinned, thinned, 5);
  std::vector<Point> kept;
  for (int i = 0; i < squares.rows(); ++i) {
    if (squares(i, 4) < 0.3 * 0.3) kept.push_back(thinned[i]);
  }

  const auto clusters = vicino::cluster(kept, 0.3, {.min_size = 10});
  const auto centres = vicino::voxel_pool(kept, clusters, std::ranges::max(clusters) + 1);
  for (const Point& centre : centres.to<Point>())
    std::cout << "obstacle at " << centre.x << ", " << centre.y << ", " << centre.z << '\n';
} catch (const vicino::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
