#include "points/cpu_grid.hpp"

#include "points/cpu_sort.hpp"

namespace vicino::cpu {
namespace {

using namespace kernels;

// Clouds of like size divide the buckets among them. Each is then sorted and searched in memory of
// its own, which one core's cache can keep. Returns the stride of their tables.
int divide_buckets(const Batch& batch, GridShape& shape) {
  const int bits = shape.bucket_bits - static_cast<int>(std::bit_width(batch.clouds - 1U));
  if (bits < min_bucket_bits) return 0;
  for (int id = 0; id < batch.clouds; ++id) {
    if (batch.cloud(id).size / 2 > batch.rows / batch.clouds) return 0;
  }
  shape.bucket_bits = bits;
  return 1 << bits;
}

template <class Scalar>
GridOf<Scalar> build(const kernels::Clouds& points, Type type, std::optional<GridShape> shape) {
  const int stride = shape ? divide_buckets(points.batch, *shape) : 0;
  int used = points.batch.rows;
  const int size = used + vector_slack;
  GridOf<Scalar> grid{shape,
                      stride,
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
      find(*shape, stride, rows, count, buckets);
    };
    const int buckets = static_cast<int>(shape->buckets()) + (points.batch.clouds - 1) * stride;
    grid.starts = sort_rows<Scalar>(points, type, buckets, find_buckets, put);
    used = grid.starts[buckets];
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
