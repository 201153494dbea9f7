#include <algorithm>
#include <vector>

#include "cpu/parallel.hpp"
#include "ops/farthest_points/farthest_points.hpp"
#include "points/kd_tree.hpp"

namespace vicino::cpu {
namespace {

using namespace kernels;

constexpr int leaf_size = 256;

// Keeps, for each node, the point below it that is farthest from all samples. A new sample changes
// nothing in a node whose box is farther from it than that.
template <class Scalar>
class Sampler {
 public:
  struct Farthest {
    Neighbour<Scalar> point;
    int place;
  };

  Sampler(const KdTree<Scalar>& tree, Scalar ceiling, const VectorLoops& loops)
      : tree_(tree),
        loops_(loops.of<Scalar>()),
        distances_(tree.size + vector_slack, ceiling),
        farthest_(tree.node_count, {{0, 0}, unknown}) {}

  // Samples the point at `place`, and returns the next.
  Farthest take(int place) {
    distances_[place] = -1;
    sample_ = tree_.point(place);
    place_ = place;
    update(0);
    return farthest_[0];
  }

 private:
  static constexpr int unknown = -1;

  void update(int number) {
    const auto& node = tree_.nodes[number];
    if (node.size > 0) {
      const int place = loops_.approach({tree_.x.data(),
                                         tree_.y.data(),
                                         tree_.z.data(),
                                         distances_.data(),
                                         {node.first, node.first + node.size},
                                         sample_});
      farthest_[number] = {{distances_[place], tree_.indices[place]}, place};
      return;
    }
    for (const int child : {node.first, node.first + 1}) {
      const Farthest& known = farthest_[child];
      if (tree_.nodes[child].box.gap(sample_) < known.point.distance || known.place == place_ ||
          known.place == unknown) {
        update(child);
      }
    }
    const Farthest* children = &farthest_[node.first];
    farthest_[number] = children[children[1].point.farther_than(children[0].point) ? 1 : 0];
  }

  const KdTree<Scalar>& tree_;
  const PointLoops<Scalar>& loops_;
  std::vector<Scalar> distances_;  // by place; -1 once sampled
  std::vector<Farthest> farthest_;
  Point<Scalar> sample_{};
  int place_ = 0;
};

template <class Scalar>
void sample_cloud(const SampleProblem& problem, int id, int threads, const VectorLoops& loops) {
  const SampleParams& params = problem.params;
  const Cloud cloud = params.points.batch.cloud(id);
  const std::span out(params.indices + i64{id} * params.count, params.count);
  std::ranges::fill(out, -1);
  const KdTree<Scalar> tree(params.points, problem.type, cloud, leaf_size, threads);
  if (tree.size == 0) return;

  // Unsigned, an index before the start comes after all others.
  const std::span indices(tree.indices.data(), tree.size);
  const int start = params.start_in(cloud);
  const auto first = std::ranges::min_element(
      indices, {}, [start](int index) { return static_cast<u32>(index - start); });
  auto place = static_cast<int>(first - indices.begin());

  Sampler<Scalar> sampler(tree, static_cast<Scalar>(params.ceiling), loops);
  for (int& index : out) {
    check_interrupt();
    index = indices[place];
    const auto next = sampler.take(place);
    if (next.point.distance <= params.floor) break;
    place = next.place;
  }
}

}  // namespace

void farthest_points(const SampleProblem& problem, const VectorLoops& loops) {
  const Batch& points = problem.params.points.batch;
  const auto sample = problem.type == Type::float64 ? sample_cloud<double> : sample_cloud<float>;
  const int threads = threads_for(points.rows, 1024);
  const bool many = points.clouds > 1;
  parallel_for(points.clouds, many ? threads : 1,
               [&](int id, int) { sample(problem, id, many ? 1 : threads, loops); });
}

}  // namespace vicino::cpu
