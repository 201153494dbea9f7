// Fits a plane to a query's neighbours, on every back end.
#pragma once

#include "nearest/tree_params.hpp"

namespace vicino::kernels {

struct Vector3 {
  double x, y, z;

  VICINO_INLINE Vector3 operator+(const Vector3& v) const { return {x + v.x, y + v.y, z + v.z}; }
  VICINO_INLINE Vector3 operator-(const Vector3& v) const { return {x - v.x, y - v.y, z - v.z}; }
  VICINO_INLINE Vector3 operator*(double factor) const {
    return {x * factor, y * factor, z * factor};
  }
  VICINO_INLINE double dot(const Vector3& v) const { return x * v.x + y * v.y + z * v.z; }
  VICINO_INLINE Vector3 unit() const { return *this * (1 / sqrt(dot(*this))); }

  VICINO_INLINE Vector3 cross(const Vector3& v) const {
    return {y * v.z - z * v.y, z * v.x - x * v.z, x * v.y - y * v.x};
  }

  template <class Scalar>
  VICINO_INLINE static Vector3 of(const Point<Scalar>& point) {
    return {point.x, point.y, point.z};
  }

  template <class Scalar>
  VICINO_INLINE void store(Scalar* out) const {
    out[0] = static_cast<Scalar>(x);
    out[1] = static_cast<Scalar>(y);
    out[2] = static_cast<Scalar>(z);
  }
};

struct Symmetric3 {
  Vector3 squares;   // xx, yy, zz
  Vector3 products;  // yz, zx, xy

  VICINO_INLINE static Symmetric3 outer(const Vector3& v) {
    return {{v.x * v.x, v.y * v.y, v.z * v.z}, {v.y * v.z, v.z * v.x, v.x * v.y}};
  }

  VICINO_INLINE Symmetric3 operator+(const Symmetric3& m) const {
    return {squares + m.squares, products + m.products};
  }
  VICINO_INLINE Symmetric3 operator*(double factor) const {
    return {squares * factor, products * factor};
  }
  VICINO_INLINE Symmetric3 less(double diagonal) const {
    return {squares - Vector3{diagonal, diagonal, diagonal}, products};
  }

  VICINO_INLINE Vector3 row_x() const { return {squares.x, products.z, products.y}; }
  VICINO_INLINE Vector3 row_y() const { return {products.z, squares.y, products.x}; }
  VICINO_INLINE Vector3 row_z() const { return {products.y, products.x, squares.z}; }
  VICINO_INLINE double trace() const { return squares.x + squares.y + squares.z; }

  // u' M v
  VICINO_INLINE double between(const Vector3& u, const Vector3& v) const {
    return u.dot({row_x().dot(v), row_y().dot(v), row_z().dot(v)});
  }
};

VICINO_INLINE Vector3 longer(const Vector3& u, const Vector3& v) {
  return u.dot(u) >= v.dot(v) ? u : v;
}

// A matrix in the plane across one of its unit eigenvectors. With the axes u and v, it is
// [mean + half, mixed; mixed, mean - half], and its eigenvalues are mean -+ radius.
struct Across {
  Vector3 u, v;
  double mean, half, mixed, radius;

  VICINO_INLINE Across(const Symmetric3& m, const Vector3& axis)
      : u(longer({-axis.y, axis.x, 0}, {0, -axis.z, axis.y}).unit()),
        v(axis.cross(u)),
        mean((m.between(u, u) + m.between(v, v)) / 2),
        half((m.between(u, u) - m.between(v, v)) / 2),
        mixed(m.between(u, v)),
        radius(sqrt(half * half + mixed * mixed)) {}
};

// The unit eigenvector of the least eigenvalue, for a matrix whose trace is 1. Compare
// Eberly, "A Robust Eigensolver for 3x3 Symmetric Matrices".
//
// Shifted and scaled, the eigenvalues are the roots of t^3 - 3t = det. One of the outer two is far
// from the others, so it and its vector are well conditioned. If that is the greatest, the least
// is found in the plane across it, where nearly equal eigenvalues do no harm.
VICINO_INLINE Vector3 least_eigenvector(const Symmetric3& matrix) {
  Symmetric3 m = matrix.less(1.0 / 3);
  const double size = m.squares.dot(m.squares) + 2 * m.products.dot(m.products);
  if (size < 1e-30) return {0, 0, 1};
  m = m * sqrt(6 / size);
  const double det = m.row_x().dot(m.row_y().cross(m.row_z()));
  const double d = fabs(det);
  double root = 1.73218 + d * (0.165216 + d * (-0.020316 + d * 0.00234375));  // within 2e-4
  for (int step = 0; step < 2; ++step) root = (2 * root * root * root + d) / (3 * root * root - 3);

  const Symmetric3 rest = m.less(det > 0 ? root : -root);
  const Vector3 apart =
      longer(rest.row_x().cross(rest.row_y()),
             longer(rest.row_y().cross(rest.row_z()), rest.row_z().cross(rest.row_x())))
          .unit();
  if (det <= 0) return apart;

  const auto [u, v, mean, half, mixed, radius] = Across(m, apart);
  const double spread = fabs(half) + radius;
  if (spread < 1e-30) return v;
  return (half >= 0 ? u * mixed - v * spread : v * mixed - u * spread).unit();
}

inline constexpr int most_normals_per_warp = 8;

struct NormalsParams {
  NearestParams search;  // its k is 0 for a whole ball, and it has no outputs
  bool has_viewpoint;
  Vector3 viewpoint;
  void* normals;
  void* curvature;    // may be null
  void* reaches;      // likewise; the squared distance beyond which no point would have counted
  void* eigenvalues;  // likewise; of the covariance, ascending
  int queries_per_warp = 1;  // on a GPU
};

// A step is the offset from one of the neighbours, so that large coordinates do not cancel.
struct Moments {
  int count;
  Vector3 sum;
  Symmetric3 products;

  VICINO_INLINE void add(const Vector3& step) {
    ++count;
    sum = sum + step;
    products = products + Symmetric3::outer(step);
  }

  template <class Scalar>
  VICINO_INLINE void store(const NormalsParams& params, i64 row, const Point<Scalar>& query,
                           Scalar reach) const {
    if (params.reaches != nullptr) static_cast<Scalar*>(params.reaches)[row] = reach;
    const auto missing = not_a_number<double>();
    Vector3 normal{missing, missing, missing};
    Vector3 eigenvalues = normal;
    double curvature = missing;
    if (count >= 3) {
      const Symmetric3 scatter = products + Symmetric3::outer(sum) * (-1.0 / count);
      const bool coincide = scatter.trace() < 1e-300;
      const Symmetric3 scaled = scatter * (coincide ? 0 : 1 / scatter.trace());
      normal = coincide ? Vector3{0, 0, 1} : least_eigenvector(scaled);
      curvature = scaled.between(normal, normal);
      curvature = curvature < 0 ? 0 : curvature;
      if (params.eigenvalues != nullptr) {
        const Across plane(scaled, normal);
        const double middle = greater(plane.mean - plane.radius, curvature);
        eigenvalues = Vector3{curvature, middle, greater(plane.mean + plane.radius, middle)} *
                      (coincide ? 0 : scatter.trace() / count);
      }
      const double facing =
          params.has_viewpoint ? normal.dot(params.viewpoint - Vector3::of(query)) : 0;
      // Seen edge on, it points up, or else along y, or else along x.
      const double first = facing != 0 ? facing : normal.z;
      const double second = normal.y != 0 ? normal.y : normal.x;
      normal = normal * ((first != 0 ? first : second) < 0 ? -1 : 1) + Vector3{};  // and no -0
    }
    normal.store(static_cast<Scalar*>(params.normals) + 3 * row);
    if (params.eigenvalues != nullptr)
      eigenvalues.store(static_cast<Scalar*>(params.eigenvalues) + 3 * row);
    if (params.curvature != nullptr) {
      static_cast<Scalar*>(params.curvature)[row] = static_cast<Scalar>(curvature);
    }
  }
};

struct NormalsConfig {
  NearestConfig search;
  bool whole_ball;
  VICINO_FIELDS(NormalsConfig, search, whole_ball)
};

}  // namespace vicino::kernels
