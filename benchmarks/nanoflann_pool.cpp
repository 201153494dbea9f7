// The CPU baseline: build k-d trees, search them by radius, and take a vectorised maximum.
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <memory>
#include <nanoflann.hpp>
#include <vector>

namespace {

// A cloud's valid points, in the form that nanoflann reads.
struct Cloud {
  std::vector<float> xyz;
  std::vector<const float*> rows;

  std::size_t kdtree_get_point_count() const { return rows.size(); }
  float kdtree_get_pt(std::size_t i, std::size_t axis) const { return xyz[3 * i + axis]; }
  template <class Box>
  bool kdtree_get_bbox(Box&) const {
    return false;
  }
};

using Tree =
    nanoflann::KDTreeSingleIndexAdaptor<nanoflann::L2_Simple_Adaptor<float, Cloud>, Cloud, 3>;

// Collects the ball's indices, unsorted.
struct Ball {
  using DistanceType = float;

  float bound;  // nanoflann keeps distances under it
  std::vector<unsigned> found;

  std::size_t size() const { return found.size(); }
  static bool full() { return true; }
  static void sort() {}
  float worstDist() const { return bound; }
  bool addPoint(float, unsigned index) {
    found.push_back(index);
    return true;
  }
};

bool is_finite(const float* xyz) {
  return std::isfinite(xyz[0]) && std::isfinite(xyz[1]) && std::isfinite(xyz[2]);
}

void take_maximum(const Cloud& cloud, const Ball& ball, long channels, float* out) {
  std::fill_n(out, channels, ball.found.empty() ? 0 : -INFINITY);
  for (const unsigned index : ball.found) {
    const float* row = cloud.rows[index];
#pragma omp simd
    for (long c = 0; c < channels; ++c) out[c] = row[c] > out[c] ? row[c] : out[c];
  }
}

}  // namespace

// `sizes` is B, P, Q, C and the number of threads.
extern "C" void nanoflann_pool(const float* points, const float* queries, const float* features,
                               float* out, const long* sizes, double radius) {
  const long batch = sizes[0];
  const long size = sizes[1];
  const long query_count = sizes[2];
  const long channels = sizes[3];
  const auto threads = static_cast<int>(sizes[4]);
  std::vector<Cloud> clouds(batch);
  std::vector<std::unique_ptr<Tree>> trees(batch);
  nanoflann::KDTreeSingleIndexAdaptorParams options(16);
#if NANOFLANN_VERSION >= 0x150
  if (size >= 10'000) options.n_thread_build = std::max(1L, threads / batch);
#endif

#pragma omp parallel num_threads(threads)
  {
#pragma omp for schedule(dynamic)
    for (long b = 0; b < batch; ++b) {
      clouds[b].xyz.reserve(3 * size);
      clouds[b].rows.reserve(size);
      for (long i = b * size; i < (b + 1) * size; ++i) {
        if (!is_finite(points + 3 * i)) continue;
        clouds[b].xyz.insert(clouds[b].xyz.end(), points + 3 * i, points + 3 * i + 3);
        clouds[b].rows.push_back(features + i * channels);
      }
      trees[b] = std::make_unique<Tree>(3, clouds[b], options);
    }

    Ball ball{std::nextafter(static_cast<float>(radius * radius), INFINITY), {}};
#pragma omp for schedule(dynamic, 64)
    for (long q = 0; q < batch * query_count; ++q) {
      ball.found.clear();
      if (is_finite(queries + 3 * q))
        trees[q / query_count]->findNeighbors(ball, queries + 3 * q, {});
      take_maximum(clouds[q / query_count], ball, channels, out + q * channels);
    }
  }
}
