// Finds the cell of each point.
#include "cpu/vectors/vector.hpp"
#include "cpu/voxel_loops.hpp"

namespace vicino::cpu {
namespace {

using namespace kernels;

// PointCells::cell_of, with a point's axes in the lanes of a vector. A coordinate that is not
// finite is clamped to just outside the limit, so an invalid point needs no test of its own.
template <class T>
void find_cells_as(const PointCells& source, int first, int rows, Site* sites) {
  using Scalar = Widened<T>;
  using Lanes = Vector<Scalar, 4>;
  using Ints = Vector<int, 4>;
  const auto& [x0, y0, z0] = source.origin;
  const auto& [dx, dy, dz] = source.size;
  const Lanes origin{0, Scalar(x0), Scalar(y0), Scalar(z0)};
  const Lanes size{1, Scalar(dx), Scalar(dy), Scalar(dz)};
  const Lanes low = Lanes{} - Scalar(1.5) * cell_limit;
  const Lanes high = Lanes{} + Scalar(cell_limit);
  const Rows xyz = source.points.xyz;
  for (int i = 0; i < rows;) {
    const Cloud cloud = source.points.batch.cloud_at(first + i);
    const int end = lesser(rows, cloud.first_row + cloud.size - first);
    if (i >= end) sites[i++] = Site::padding();
    for (; i < end; ++i) {
      const T* row = xyz.start_of<T>(cloud) + (first + i - cloud.first_row) * xyz.row_stride;
      const Point<Scalar> point = load_point<Scalar>(row, xyz.column_stride, 3);
      Lanes cells = (Lanes{0, point.x, point.y, point.z} - origin) / size;
      cells = cells > low ? cells : low;
      cells = cells < high ? cells : high;
      const Lanes whole = __builtin_convertvector(__builtin_convertvector(cells, Ints), Lanes);
      const Ints floors = __builtin_convertvector(whole > cells ? whole - 1 : whole, Ints);
      store(sites + i, floors + Ints{cloud.id});
    }
  }
}

}  // namespace

namespace VICINO_LEVEL {

void find_cells(const PointCells& source, int first, int rows, Site* sites) {
  switch (source.type) {
    case Type::float32: return find_cells_as<float>(source, first, rows, sites);
    case Type::float64: return find_cells_as<double>(source, first, rows, sites);
    case Type::float16: return find_cells_as<Float16>(source, first, rows, sites);
    default: return find_cells_as<BFloat16>(source, first, rows, sites);
  }
}

}  // namespace VICINO_LEVEL
}  // namespace vicino::cpu
