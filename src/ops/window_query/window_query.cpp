#include "ops/window_query/window_query.hpp"

#include "cpu/parallel.hpp"
#include "points/ball.hpp"

namespace vicino {

using namespace kernels;

static void list_window(const WindowQueryParams& params, int query, int* out) {
  const Site centre = params.sites.raw(query);
  int found = 0;
  for (int line = 0; line < params.side(0) * params.side(1) && found < params.most; ++line) {
    const int i = line / params.side(1);
    const int j = line % params.side(1);
    for (int k = 0; k < params.side(2); ++k) {
      const int row = params.entry(centre, i, j, k);
      if (row < 0) continue;
      ops::check_index(row, {centre.cloud, 0, params.point_count});
      if (found < params.most && params.is_near(query, row)) out[found++] = row;
    }
  }
  std::fill(out + found, out + params.most, -1);
}

ops::WindowQuery::WindowQuery(const Args<TensorView>& args) : params{} {
  const TensorView& table = args.indices;
  device = args.points.device;
  if (table.rank != 4)
    fail_value("indices has shape ", shape_of(table), "; it must be (B, I, J, K)");
  params.table = static_cast<const int*>(check_contiguous(
      table, "indices", layout_of(args.points, 0, std::span(table.shape).first(4), DType::int32)));
  params.clouds = check_size(table.shape[0], "the number of clouds", 0, max_rows);
  params.sites = check_sites(args.sites, Cells{table.shape[1], table.shape[2], table.shape[3]});
  check_tensor(args.sites, "sites", device, "points");
  params.point_count = check_size(args.points.shape[0], "the number of points", 0, max_rows);
  check_like(args.points, "points", layout(args.points, 1, {3}, DType::float32), "points");
  check_like(args.queries, "queries", layout(args.sites, 1, {3}, DType::float32), "points");
  params.points = strided(args.points);
  params.queries = strided(args.queries);
  for (int axis = 0; axis < 3; ++axis)
    params.reach[axis] = check_size(args.reach[axis], "a side of reach", 0, 512);
  check_radius(args.radius);
  params.limit = static_cast<float>(ball_limit(args.radius, true, Type::float32));
  params.most = check_size(args.max_neighbors, "max_neighbors", 1, max_channels);
  outputs = layouts(args);
}

void ops::WindowQuery::on_cpu(Buffers& buffers) const {
  cpu::parallel_each(params.sites.count, ceil_div(1 << 15, params.taps()), [&](int query) {
    list_window(params, query, buffers.output<int>(0) + i64{query} * params.most);
  });
}

Prepared ops::WindowQuery::plan(const Limits& /*limits*/) const {
  constexpr int threads = window_query_threads;
  Prepared call = blank();
  call.launch({instantiate("sparse/window_query.cuh", threads, "WindowQueryParams",
                           {{"query_windows", threads}})},
              {ceil_div(params.sites.count, threads / 32), threads},
              [unbound = params](const Buffers& buffers) {
                WindowQueryParams bound = unbound;
                bound.out = buffers.output<int>(0);
                bound.reporter = buffers.reporter;
                return bound;
              });
  return call;
}

}  // namespace vicino
