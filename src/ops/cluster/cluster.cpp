#include "ops/cluster/cluster.hpp"

#include "cluster/forest.hpp"
#include "cpu/parallel.hpp"
#include "points/ball.hpp"
#include "points/cpu_balls.hpp"
#include "points/gpu_sort.hpp"
#include "vicino/boxes.hpp"
#include "voxels/sites.hpp"

namespace vicino {
namespace {

using namespace kernels;

ClusterParams params_of(const ops::Cluster& call) {
  return {call.search.params.points.batch, call.labels, call.search.params.limit, call.min_size};
}

// `sizes` gets a 1 for each valid point, which is in its own ball.
struct Linker final : cpu::Collector {
  explicit Linker(const ClusterParams& params) : params(params) {}

  void collect(const cpu::Ball& ball, int /*thread*/) override {
    const ClusterParams job = params;
    const int row = ball.query_row;
    job.sizes[row] = ball.indices.empty() ? 0 : 1;
    int root = job.forest.root(row);
    for (const int index : ball.indices) root = job.link(row, root, ball.cloud.first_row + index);
  }

  const ClusterParams& params;
};

}  // namespace

ops::Cluster::Cluster(const Args<TensorView>& args) {
  const CheckedClouds points = check_points(args.source, *this);
  if (points.clouds.wide())
    fail_value("points has shape ", shape_of(points.xyz), "; cluster takes up to 3 coordinates");
  check_radius(args.radius);
  const Type type = kernel_type(points.xyz.dtype);
  const CoordinateTypes types{type, type};
  search = {{points.clouds, points.clouds, ball_limit(args.radius, true, types.scalar()), no_cap},
            types,
            no_cap,
            std::nullopt};
  labels = check_labels(args.labels, "labels", points.xyz, "points");
  min_size = check_size(args.min_size, "min_size", 1, max_rows);
  outputs = layouts(args);
}

void ops::Cluster::on_cpu(Buffers& buffers) const {
  ClusterParams job = params_of(*this);
  const int rows = job.batch.rows;
  std::vector<u32> steps(rows);
  job.forest = {steps.data()};
  job.sizes = job.out = buffers.output<int>(0);
  Linker linker(job);
  cpu::BallSearch(search).run(linker);

  // A parent is below its children, so sizes flow down in one pass, and numbers up in another.
  for (int row = rows - 1; row > 0; --row) {
    if (const int parent = job.forest.parent(row); parent != row)
      job.sizes[parent] += job.sizes[row];
  }
  for (int row = 0, clusters = 0; row < rows; ++row) {
    if (const int parent = job.forest.parent(row); parent != row) {
      job.out[row] = job.out[parent];
    } else {
      job.out[row] = job.sizes[row] >= min_size ? clusters++ : -1;
    }
  }
}

Prepared ops::Cluster::plan(const Limits& /*limits*/) const {
  Prepared call = blank();
  const kernels::Clouds& points = search.params.points;
  const int rows = points.batch.rows;
  const int numbering_blocks = ceil_div(rows, numbering_threads);
  const Type scalar = search.coordinates.scalar();
  const GridShape shape = grid_shape(search.params.limit, scalar, rows, rows);
  const SortPlan sort(call, search.coordinates, shape, &points, {}, no_index,
                      2 * rows + numbering_blocks);
  sort.add_launches(call);
  const auto params_for = [=, unbound = params_of(*this)](const Buffers& buffers) {
    const SortParams sorted = sort.params(buffers);
    ClusterParams bound = unbound;
    bound.sizes = sort.spare_zeros(buffers);
    bound.forest = {reinterpret_cast<u32*>(bound.sizes + rows)};
    bound.totals = bound.sizes + 2 * i64{rows};
    bound.out = buffers.output<int>(0);
    bound.grid = grid_lookup(shape, sorted.table, bound.limit, scalar);
    bound.sorted = sorted.sorted_points;
    return bound;
  };
  const cuda::Module& steps = instantiate("cluster/cluster.cuh", scalar, "ClusterParams",
                                          {{"link_points", cluster_threads},
                                           {"count_points", cluster_threads},
                                           {"number_roots", numbering_threads},
                                           checking({"number_points", cluster_threads})});
  const cuda::LaunchShape by_row{ceil_div(rows, cluster_threads), cluster_threads};
  const cuda::LaunchShape by_lanes{ceil_div(rows, cluster_threads / linking_lanes),
                                   cluster_threads};
  for (int step = 0;
       const auto& launch : {by_lanes, by_row, {numbering_blocks, numbering_threads}, by_row})
    call.launch({steps, step++}, launch, params_for);
  return call;
}

std::size_t cluster_workspace_size(const vicino::Clouds& points) {
  return prepare(ops::Cluster({ops::searched(points)})).workspace;
}

void cluster(const vicino::Clouds& points, double radius, const TensorView& out,
             const ClusterOptions& options, const Execution& execution) {
  ops::Cluster call({ops::searched(points), radius, options.min_size, options.labels});
  call.bind(0, out, "out");
  run(call, execution);
}

}  // namespace vicino
