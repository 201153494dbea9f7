#include "ops/chamfer/chamfer.hpp"

#include "nearest/chamfer_params.hpp"
#include "points/cpu_wide.hpp"

namespace vicino {
namespace {

using namespace kernels;

int rows_in_a_cloud(const ops::Knn& search) {
  return static_cast<int>(ops::size_from_end(search.outputs[0], 2));
}

// Measures each pair of one cloud once, for both directions. `problem`'s points are the larger
// side.
template <class Scalar>
Scalar chamfer_of_pairs(const NearestProblem& problem, int id, int threads) {
  using Wide = cpu::WideCloud<Scalar>;
  const NearestParams& params = problem.params;
  const Cloud of_queries = params.queries.batch.cloud(id);
  const Wide points(params.points, problem.coordinates.points, params.points.batch.cloud(id),
                    threads);
  const int axes = points.axes;
  const cpu::Buffer<Scalar> queries(std::size_t(of_queries.size) * axes);
  for (int q = 0; q < of_queries.size; ++q) {
    cpu::read_wide(params.queries, problem.coordinates.queries, of_queries, q,
                   &queries[std::size_t(q) * axes]);
  }

  using Key = cpu::DistanceKey<Scalar>;
  constexpr Key none = ~Key{0};  // a NaN, which a row without a valid pair keeps
  std::vector<Key> of_points(points.size, none);
  std::vector of_threads(threads, std::vector<Key>(of_queries.size, none));
  const auto& loops = cpu::supported_loops().front()->of<Scalar>();
  cpu::parallel_for(ceil_div(points.size, Wide::most_points), threads, [&](int task, int thread) {
    const cpu::Run run{task * Wide::most_points,
                       std::min(points.size, (task + 1) * Wide::most_points)};
    for (int first = 0; first < of_queries.size; first += Wide::most_queries) {
      points.measure(&queries[std::size_t(first) * axes],
                     std::min(Wide::most_queries, of_queries.size - first), run, loops,
                     [&](int q, cpu::Run, const Scalar* distances) {
                       Key& least = of_threads[thread][first + q];
                       least = std::min(least, loops.lower_keys(distances, run.end - run.begin,
                                                                &of_points[run.begin]));
                     });
    }
  });
  for (const std::vector<Key>& keys : of_threads)
    std::ranges::transform(keys, of_threads[0], of_threads[0].begin(), std::ranges::min);

  const auto mean_of = [](const std::vector<Key>& keys) {
    ChamferSum sum{};
    for (const Key key : keys) {
      if (const auto square = std::bit_cast<Scalar>(key); !std::isnan(square)) sum.add({square, 1});
    }
    return sum.mean<Scalar>();
  };
  return mean_of(of_points) + mean_of(of_threads[0]);
}

ops::Chamfer checked(const vicino::Clouds& points, const vicino::Clouds& queries) {
  if (points.offsets() || queries.offsets())
    fail_value("points or queries is a packed batch; chamfer takes only full and padded ones");
  return ops::Chamfer({points.xyz(), queries.xyz(), points.lengths(), queries.lengths()});
}

}  // namespace

ops::Chamfer::Chamfer(const Args<TensorView>& args)
    : searches{Knn({{{args.points, args.point_lengths}, args.queries, args.query_lengths}, 1}),
               Knn({{{args.queries, args.query_lengths}, args.points, args.point_lengths}, 1})} {
  device = searches[0].device;
  tables = searches[0].tables;
  outputs = layouts(args);
}

void ops::Chamfer::on_cpu(Buffers& buffers) const {
  const auto add_means = [&]<class Scalar>(Scalar* distances) {
    const auto clouds = static_cast<int>(element_count(outputs[0]));
    const bool swaps = rows_in_a_cloud(searches[0]) > rows_in_a_cloud(searches[1]);
    const NearestProblem& among_more = searches[swaps ? 1 : 0].problem;
    const kernels::Clouds& points = among_more.params.points;
    const kernels::Clouds& queries = among_more.params.queries;
    // Two trees and their searches cost a point as much as about 50 pairs for each axis.
    if (!points.indexable() || queries.batch.capacity <= 50 * points.axes) {
      const int threads =
          cpu::threads_for(i64{points.batch.rows} * queries.batch.capacity, 1 << 16);
      return cpu::for_each_cloud(
          clouds, threads, 0.5 / threads, [&](int id) { return points.batch.cloud(id).size; },
          [&](int id, int cloud_threads) {
            distances[id] = chamfer_of_pairs<Scalar>(among_more, id, cloud_threads);
          });
    }
    std::fill_n(distances, clouds, 0);
    for (const Knn& search : searches) {
      const cpu::Buffer<int> indices(element_count(search.outputs[0]));
      const cpu::Buffer<Scalar> squares(element_count(search.outputs[0]));
      Buffers found{{indices.data(), squares.data()}};
      if (!search.is_idle()) search.on_cpu(found);
      const ChamferSide side{rows_in_a_cloud(search), indices.data(), squares.data()};
      for (int cloud = 0; cloud < clouds; ++cloud)
        distances[cloud] += side.sum<Scalar>(cloud, 0, 1).template mean<Scalar>();
    }
  };
  outputs[0].dtype == DType::float64 ? add_means(buffers.output<double>(0))
                                     : add_means(buffers.output<float>(0));
}

Prepared ops::Chamfer::plan_as(const Limits& limits, std::optional<Knn::Choice> for_both) const {
  Prepared call = blank();
  const auto add_search = [&](const Knn& search) {
    const std::size_t rows = element_count(search.outputs[0]);
    const std::size_t indices = call.reserve(rows, sizeof(int));
    const std::size_t squares = call.reserve(rows, size_of(outputs[0].dtype));
    const auto found = [=](const Buffers& buffers) {
      return Buffers{{buffers.scratch(indices), buffers.scratch(squares)}};
    };
    if (!search.is_idle())
      search.add_launches(call, limits, for_both.value_or(search.choose(limits)), found);
    return [=, rows = rows_in_a_cloud(search)](const Buffers& buffers) {
      return ChamferSide{rows, buffers.scratch<int>(indices), buffers.scratch(squares)};
    };
  };
  const std::array sides{add_search(searches[0]), add_search(searches[1])};
  call.launch({instantiate("nearest/chamfer.cuh", kernel_type(outputs[0].dtype), "ChamferParams",
                           {checking({"add_means", chamfer_threads})})},
              {static_cast<int>(element_count(outputs[0])), chamfer_threads},
              [=](const Buffers& buffers) {
                return ChamferParams{{sides[0](buffers), sides[1](buffers)}, buffers.output(0)};
              });
  return call;
}

std::size_t chamfer_workspace_size(const vicino::Clouds& points, const vicino::Clouds& queries) {
  return prepare(checked(points, queries)).workspace;
}

void chamfer(const vicino::Clouds& points, const vicino::Clouds& queries, const TensorView& out,
             const Execution& execution) {
  ops::Chamfer call = checked(points, queries);
  call.bind(0, out, "out");
  run(call, execution);
}

}  // namespace vicino
