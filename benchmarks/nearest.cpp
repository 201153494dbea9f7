// Times ICP's inner step beside nanoflann: each point of a slightly moved sweep finds its nearest
// in the sweep, whose index is built. Run it with OMP_NUM_THREADS=1.
// Usage: nearest KITTI.bin
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <nanoflann.hpp>
#include <random>
#include <utility>
#include <vicino/typed.hpp>

namespace {

struct Point {
  float x, y, z, intensity;
};

struct Cloud {
  std::vector<Point> points;

  std::size_t kdtree_get_point_count() const { return points.size(); }
  float kdtree_get_pt(std::size_t i, std::size_t axis) const { return (&points[i].x)[axis]; }
  template <class Box>
  bool kdtree_get_bbox(Box& /*box*/) const {
    return false;
  }
};

template <class Work>
double least_nanoseconds(const Work& work) {
  double least = INFINITY;
  for (int turn = 0; turn < 7; ++turn) {
    const auto start = std::chrono::steady_clock::now();
    work();
    const auto time = std::chrono::steady_clock::now() - start;
    least = std::min(least, std::chrono::duration<double, std::nano>(time).count());
  }
  return least;
}

void compare(const Cloud& cloud, const std::vector<Point>& queries, const char* order) {
  using Metric = nanoflann::L2_Simple_Adaptor<float, Cloud>;
  const nanoflann::KDTreeSingleIndexAdaptor<Metric, Cloud, 3> tree(3, cloud, {16});
  const vicino::PointIndex index(vicino::view(cloud.points));
  const std::size_t count = queries.size();
  std::vector<float> expected(count);
  std::vector<std::array<int, 1>> indices(count);
  std::vector<std::array<float, 1>> squares(count);

  const double peer = least_nanoseconds([&] {
    unsigned found = 0;
    for (std::size_t i = 0; i < count; ++i) tree.knnSearch(&queries[i].x, 1, &found, &expected[i]);
  });
  const auto report = [&](const char* calls, double time) {
    for (std::size_t i = 0; i < count; ++i) {
      if (std::abs(std::exchange(squares[i][0], -1) - expected[i]) > 1e-5F * expected[i])
        throw std::runtime_error("a distance differs from nanoflann's");
    }
    std::printf("| %s | %s | %.0f | %.0f | %.2f |\n", order, calls, peer / count, time / count,
                peer / time);
  };
  report("one", least_nanoseconds([&] {
           vicino::knn(index, vicino::view(queries),
                       {vicino::view(indices), vicino::view(squares)});
         }));
  report("one for each", least_nanoseconds([&] {
           for (std::size_t i = 0; i < count; ++i) {
             vicino::knn(index, vicino::view(queries[i]),
                         {vicino::view(indices[i]), vicino::view(squares[i])});
           }
         }));
}

}  // namespace

int main(int count, char** words) try {
  if (count != 2) throw std::invalid_argument("usage: nearest KITTI.bin");
  Cloud cloud{std::vector<Point>(std::filesystem::file_size(words[1]) / sizeof(Point))};
  std::ifstream(words[1], std::ios::binary)
      .read(reinterpret_cast<char*>(cloud.points.data()), std::ssize(cloud.points) * sizeof(Point));
  std::vector<Point> queries = cloud.points;
  for (Point& point : queries)
    point = {point.x - 0.01F * point.y + 0.1F, point.y + 0.01F * point.x, point.z + 0.02F, 0};

  std::puts("| Order | Calls | nanoflann, ns | Vicino, ns | Speed-up |\n|---|---|---|---|---|");
  compare(cloud, queries, "the sensor's");
  std::ranges::shuffle(queries, std::mt19937(0));  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  compare(cloud, queries, "random");
} catch (const std::exception& error) {
  (void)std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
