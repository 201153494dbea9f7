#include "ops/normals/normals.hpp"
#include "points/cpu_balls.hpp"
#include "points/cpu_nearest.hpp"

namespace vicino {
namespace {

using namespace kernels;

template <class PointAt>
Moments moments_of(int count, PointAt point_at) {
  Moments moments{};
  if (count == 0) return moments;
  const Vector3 origin = Vector3::of(point_at(0));
  for (int i = 0; i < count; ++i) moments.add(Vector3::of(point_at(i)) - origin);
  return moments;
}

template <class Scalar>
class BallPlanes final : public cpu::Collector {
 public:
  BallPlanes(const NormalsParams& params, CoordinateTypes types) : params_(params), types_(types) {}

  void collect(const cpu::Ball& ball, int /*thread*/) override {
    const int row = ball.query_row;
    const Moments moments = with_stored(types_.points, [&]<class T>(T) {
      return moments_of(static_cast<int>(ball.indices.size()), [&](int i) {
        return params_.search.points.template point<Scalar, T>(
            ball.cloud, ball.cloud.first_row + ball.indices[i]);
      });
    });
    with_stored(types_.queries, [&]<class T>(T) {
      const kernels::Clouds& queries = params_.search.queries;
      moments.store(params_, row, queries.point<Scalar, T>(queries.batch.cloud_at(row), row),
                    static_cast<Scalar>(params_.search.limit));
    });
  }

 private:
  const NormalsParams& params_;
  CoordinateTypes types_;
};

template <class Scalar>
void fit_planes(const ops::Normals& call, const NormalsParams& params) {
  if (call.ball) {
    BallPlanes<Scalar> planes(params, call.nearest.coordinates);
    return cpu::BallSearch(*call.ball).run(planes);
  }
  cpu::find_nearest<Scalar>(
      call.nearest, *cpu::supported_loops().front(), [&](const cpu::Neighbours<Scalar>& found) {
        moments_of(found.count, [&](int i) { return found.points.point(found.places[i]); })
            .store(params, found.query_row, found.query,
                   found.count == params.search.k ? found.distances[found.count - 1]
                                                  : static_cast<Scalar>(params.search.limit));
      });
}

}  // namespace

void ops::Normals::on_cpu(Buffers& buffers) const {
  const bool doubles = nearest.coordinates.scalar() == Type::float64;
  (doubles ? fit_planes<double> : fit_planes<float>)(*this, writing_to(buffers));
}

}  // namespace vicino
