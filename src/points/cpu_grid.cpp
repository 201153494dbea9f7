#include "points/cpu_grid.hpp"

#include "points/cpu_sort.hpp"

namespace vicino::cpu {
namespace {

using namespace kernels;

template <class Scalar>
GridOf<Scalar> build(const kernels::Clouds& points, Type type,
                     const std::optional<GridShape>& shape) {
  int used = points.batch.rows;
  const int size = used + vector_slack;
  GridOf<Scalar> grid{shape,
                      Buffer<int>(),
                      Buffer<Scalar>(size),
                      Buffer<Scalar>(size),
                      Buffer<Scalar>(size),
                      Buffer<int>(size)};
  const auto put = [&](int place, int row, const Point<Scalar>& point) {
    grid.x[place] = point.x;
    grid.y[place] = point.y;
    grid.z[place] = point.z;
    grid.rows[place] = row;
  };
  if (shape) {
    const auto find_buckets = [&, find = supported_loops().front()->of<Scalar>().find_buckets](
                                  int, const Columns<Scalar>& rows, int count, int* buckets) {
      find(*shape, rows, count, buckets);
    };
    grid.starts =
        sort_rows<Scalar>(points, type, static_cast<int>(shape->buckets()), find_buckets, put);
    used = grid.starts[shape->buckets()];
  } else {
    for_all_rows<Scalar>(points, type, [&](const Cloud&, int row, const Point<Scalar>& point) {
      put(row, row, point.valid() ? point : Point<Scalar>::invalid());
    });
  }
  for (Scalar* axis : {grid.x.data(), grid.y.data(), grid.z.data()}) {
    std::fill_n(axis + used, vector_slack, 0);
  }
  return grid;
}

}  // namespace

Grid build_grid(const kernels::Clouds& points, CoordinateTypes types,
                const std::optional<GridShape>& shape) {
  if (types.scalar() == Type::float64) return build<double>(points, types.points, shape);
  return build<float>(points, types.points, shape);
}

}  // namespace vicino::cpu
