#include <algorithm>
#include <numeric>

#include "ops/farthest_points/cpu_field.hpp"
#include "ops/farthest_points/farthest_points.hpp"
#include "points/cpu_wide.hpp"
#include "points/kept_trees.hpp"

namespace vicino::cpu {
namespace {

using namespace kernels;

// Fewer samples of wide points take less time than their tree does.
constexpr int samples_for_a_tree = 24;

template <class Scalar>
void sample_tree(const SampleParams& params, const Cloud& cloud, const KdTree<Scalar>& tree,
                 std::span<int> out, int threads, const SampleMethod& method) {
  if (tree.size == 0) return;
  // Unsigned, an index before the start comes after all others.
  const std::span indices(tree.indices.data(), tree.size);
  const int start = params.start_in(cloud);
  u32 steps = ~0U;
  for (const int index : indices) steps = std::min(steps, static_cast<u32>(index - start));
  out[0] = static_cast<int>(steps + start);

  DistanceField<Scalar> field(tree, static_cast<Scalar>(params.ceiling), method.loops);
  const auto place = static_cast<int>(std::ranges::find(indices, out[0]) - indices.begin());
  // A round needs many leaves to take many samples.
  if (tree.further_axes == 0 &&
      method.in_rounds.value_or(threads > 1 && tree.size >= 1 << 17 && out.size() >= 256)) {
    return sample_in_rounds(field, place, static_cast<Scalar>(params.floor), out, threads);
  }
  auto next = field.take(place);
  for (std::size_t i = 1; i < out.size() && next.distance > params.floor; ++i) {
    check_interrupt();
    out[i] = next.index;
    next = field.take(next.place);
  }
}

template <class Scalar>
void sample_wide(const SampleProblem& problem, const Cloud& cloud, std::span<int> out, int threads,
                 const PointLoops<Scalar>& loops) {
  const SampleParams& params = problem.params;
  const WideCloud<Scalar> points(params.points, problem.type, cloud, threads);
  std::vector<Scalar> sample(points.axes);
  const auto read = [&](int index) {
    read_wide(params.points, problem.type, cloud, index, sample.data());
    return std::ranges::all_of(sample, [](Scalar x) { return is_finite(x); });
  };
  Neighbour<Scalar> next{-1, no_index};
  for (int step = 0; step < cloud.size && next.index == no_index; ++step) {
    const int index = (params.start_in(cloud) + step) % cloud.size;
    if (read(index)) next = {1, index};
  }

  std::vector distances(cloud.size, static_cast<Scalar>(params.ceiling));
  constexpr int step = WideCloud<Scalar>::most_points;
  std::vector<Neighbour<Scalar>> peaks(ceil_div(cloud.size, step));
  threads = std::min(threads, threads_for(i64{cloud.size} * points.axes, 1 << 17));
  for (std::size_t i = 0; i < out.size() && next.distance > params.floor; ++i) {
    read(out[i] = next.index);
    distances[next.index] = -1;
    parallel_for(static_cast<int>(peaks.size()), threads, [&](int task, int) {
      const Run range{task * step, std::min(cloud.size, (task + 1) * step)};
      points.measure(sample.data(), 1, range, loops, [&](int, Run run, const Scalar* to_sample) {
        Neighbour<Scalar> peak{-1, no_index};
        for (int at = run.begin; at < run.end; ++at) {
          const Scalar now = to_sample[at - run.begin];
          distances[at] = std::isnan(now) ? -1 : lesser(distances[at], now);
          if (distances[at] > peak.distance) peak = {distances[at], at};
        }
        peaks[task] = peak;
      });
    });
    next = *std::ranges::max_element(peaks, {}, &Neighbour<Scalar>::distance);
  }
}

template <class Scalar>
void sample_all(const SampleProblem& problem, const SampleMethod& method) {
  const SampleParams& params = problem.params;
  const Batch& batch = params.points.batch;
  const auto* kept = problem.trees ? &problem.trees->in<Scalar>() : nullptr;
  const auto sample = [&](int id, int threads) {
    const Cloud cloud = batch.cloud(id);
    const std::span out(params.indices + i64{id} * params.count, params.count);
    std::ranges::fill(out, -1);
    if (kept != nullptr) {
      sample_tree(params, cloud, (*kept)[id], out, threads, method);
    } else if (params.points.axes > (params.count < samples_for_a_tree ? 3 : tree_axes)) {
      sample_wide(problem, cloud, out, threads, method.loops.of<Scalar>());
    } else {
      const KdTree<Scalar> tree(params.points, problem.type, cloud, sample_leaf, threads);
      sample_tree(params, cloud, tree, out, threads, method);
    }
  };
  for_each_cloud(
      batch.clouds, threads_for(batch.rows, 1024), 0.5,
      [&](int id) { return batch.cloud(id).size; }, sample);
}

}  // namespace

void farthest_points(const SampleProblem& problem, const SampleMethod& method) {
  (problem.type == Type::float64 ? sample_all<double> : sample_all<float>)(problem, method);
}

}  // namespace vicino::cpu
