#include "points/reference.hpp"

#include <cmath>

#include "ops/normals/normals.hpp"

namespace vicino::reference {
namespace {

using Matrix = std::array<std::array<long double, 3>, 3>;

Plane plane_of(const std::vector<std::vector<double>>& points) {
  std::array<long double, 3> mean{};
  for (const auto& point : points) {
    for (int i = 0; i < 3; ++i) mean[i] += (point[i] - 1.0L * points[0][i]) / points.size();
  }
  Matrix m{};
  for (const auto& point : points) {
    const auto step = [&](int i) { return point[i] - 1.0L * points[0][i] - mean[i]; };
    for (int i = 0; i < 9; ++i) m[i / 3][i % 3] += step(i / 3) * step(i % 3);
  }
  Matrix vectors{{{1, 0, 0}, {0, 1, 0}, {0, 0, 1}}};
  for (int turn = 0; turn < 24; ++turn) {
    const int p = turn % 3;
    const int q = (turn + 1) % 3;
    if (m[p][q] == 0) continue;
    const long double angle = std::atan(2 * m[p][q] / (m[p][p] - m[q][q])) / 2;
    const auto rotate = [c = std::cos(angle), s = std::sin(angle)](long double& a, long double& b) {
      std::tie(a, b) = std::pair(c * a + s * b, c * b - s * a);
    };
    for (int i = 0; i < 3; ++i) rotate(m[p][i], m[q][i]);
    for (int i = 0; i < 3; ++i) rotate(m[i][p], m[i][q]);
    for (int i = 0; i < 3; ++i) rotate(vectors[p][i], vectors[q][i]);
  }
  std::array order{0, 1, 2};
  std::ranges::sort(order, {}, [&](int i) { return m[i][i]; });
  const auto value = [&](int i) { return m[order[i]][order[i]]; };
  return {static_cast<int>(points.size()), {value(0), value(1), value(2)}, vectors[order[0]]};
}

}  // namespace

std::vector<Plane> normals(const ops::Normals& call) {
  const kernels::NearestParams& params = call.nearest.params;
  const auto all = read_all<double>(params.points, call.nearest.coordinates.points);
  std::vector<Plane> planes;
  measure(call.nearest, [&](int row, auto& others) {
    const int first = params.points.batch.cloud(params.queries.batch.cloud_at(row).id).first_row;
    std::ranges::sort(others);
    std::vector<std::vector<double>> kept;
    for (const auto& [distance, index] : others) {
      if (distance <= params.limit && (call.ball || std::ssize(kept) < params.k)) {
        kept.push_back(all[first + index]);
      }
    }
    planes.push_back(plane_of(kept));
  });
  return planes;
}

}  // namespace vicino::reference
