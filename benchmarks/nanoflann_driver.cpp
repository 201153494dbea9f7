// The CPU baseline: k-d trees, searched for the nearest points, or by radius for a maximum.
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
  std::vector<long> rows;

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
  using IndexType = unsigned;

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

void take_maximum(const Cloud& cloud, const Ball& ball, const float* features, long channels,
                  float* out) {
  std::fill_n(out, channels, ball.found.empty() ? 0 : -INFINITY);
  for (const unsigned index : ball.found) {
    const float* row = features + cloud.rows[index] * channels;
#pragma omp simd
    for (long c = 0; c < channels; ++c) out[c] = row[c] > out[c] ? row[c] : out[c];
  }
}

struct Sizes {
  long batch, points, queries, columns, threads;
};

// Builds a tree of each cloud, then calls `answer(cloud, tree, query)` on a copy for each thread.
template <class Answer>
void search(const float* points, const Sizes& sizes, Answer answer) {
  std::vector<Cloud> clouds(sizes.batch);
  std::vector<std::unique_ptr<Tree>> trees(sizes.batch);
  nanoflann::KDTreeSingleIndexAdaptorParams options(16);
#if NANOFLANN_VERSION >= 0x150
  if (sizes.points >= 10'000) options.n_thread_build = std::max(1L, sizes.threads / sizes.batch);
#endif

#pragma omp parallel num_threads(sizes.threads) firstprivate(answer)
  {
#pragma omp for schedule(dynamic)
    for (long b = 0; b < sizes.batch; ++b) {
      clouds[b].xyz.reserve(3 * sizes.points);
      clouds[b].rows.reserve(sizes.points);
      for (long i = b * sizes.points; i < (b + 1) * sizes.points; ++i) {
        if (!is_finite(points + 3 * i)) continue;
        clouds[b].xyz.insert(clouds[b].xyz.end(), points + 3 * i, points + 3 * i + 3);
        clouds[b].rows.push_back(i);
      }
      trees[b] = std::make_unique<Tree>(3, clouds[b], options);
    }

#pragma omp for schedule(dynamic, 64)
    for (long q = 0; q < sizes.batch * sizes.queries; ++q) {
      answer(clouds[q / sizes.queries], *trees[q / sizes.queries], q);
    }
  }
}

}  // namespace

extern "C" void nanoflann_pool(const float* points, const float* queries, const float* features,
                               float* out, const Sizes* sizes, double radius) {
  Ball ball{std::nextafter(static_cast<float>(radius * radius), INFINITY), {}};
  search(points, *sizes, [=](const Cloud& cloud, const Tree& tree, long q) mutable {
    ball.found.clear();
    if (is_finite(queries + 3 * q)) tree.findNeighbors(ball, queries + 3 * q, {});
    take_maximum(cloud, ball, features, sizes->columns, out + q * sizes->columns);
  });
}

extern "C" void nanoflann_knn(const float* points, const float* queries, float* squares,
                              const Sizes* sizes) {
  const long k = sizes->columns;
  std::vector<unsigned> indices(k);
  search(points, *sizes, [=](const Cloud&, const Tree& tree, long q) mutable {
    const float* query = queries + 3 * q;
    const std::size_t found =
        is_finite(query) ? tree.knnSearch(query, k, indices.data(), squares + q * k) : 0;
    std::fill(squares + q * k + found, squares + (q + 1) * k, INFINITY);
  });
}
