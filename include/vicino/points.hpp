#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <utility>
#include <variant>

#include "vicino/tensor.hpp"

namespace vicino {

/// The coordinates of one cloud, or of a batch of clouds. In place of 3, a point may have from 1 to
/// 1,024. `group` takes its features and indices in the same forms. In one cloud, a single query
/// may be (3), and its results then have no axis of queries.
class Clouds {
 public:
  /// One cloud (P,3), or a batch of full clouds (B,P,3).
  Clouds(const TensorView& xyz) : xyz_(xyz) {}  // NOLINT(google-explicit-constructor)

  /// (B,P,3), of which cloud b has `lengths[b]` points. Lengths are int32 or int64.
  static Clouds padded(const TensorView& xyz, const TensorView& lengths) {
    Clouds clouds(xyz);
    clouds.lengths_ = lengths;
    return clouds;
  }

  /// (N,3), of which cloud b has the rows from `offsets[b]` up to `offsets[b + 1]`.
  static Clouds packed(const TensorView& xyz, const TensorView& offsets) {
    Clouds clouds(xyz);
    clouds.offsets_ = offsets;
    return clouds;
  }

  const TensorView& xyz() const { return xyz_; }
  const std::optional<TensorView>& lengths() const { return lengths_; }
  const std::optional<TensorView>& offsets() const { return offsets_; }

 private:
  TensorView xyz_;
  std::optional<TensorView> lengths_;
  std::optional<TensorView> offsets_;
};

/// A snapshot of points, sorted once for many searches. Copies share it.
class PointIndex {
 public:
  /// The bytes of device memory that an index of `points` lives in; 0 on the CPU.
  static std::size_t storage_size(const Clouds& points);

  /// On a GPU the index is built on the stream and lives in the workspace, which must hold
  /// `storage_size(points)` bytes and outlast the index's use.
  explicit PointIndex(const Clouds& points, const Execution& execution = {});

  /// Is faster for balls up to `radius`, and refuses larger ones.
  PointIndex(const Clouds& points, double radius, const Execution& execution = {});

  double radius() const;  ///< infinity if it has none
  Clouds points() const;  ///< the snapshot, which lives as long as the index

  struct Data;  ///< private to the library
  explicit PointIndex(std::shared_ptr<const Data> data) : data_(std::move(data)) {}
  const Data& data() const { return *data_; }

 private:
  std::shared_ptr<const Data> data_;
};

/// What is searched: a TensorView, Clouds or a PointIndex.
using Points = std::variant<Clouds, PointIndex>;

enum class Reduce { max, min, sum, mean };

struct PoolOptions {
  Reduce reduce = Reduce::max;
  std::optional<std::int64_t> max_neighbors{};  ///< keep only this many, the lowest indices
  bool closed = true;                           ///< whether a point at the radius is inside
  bool deterministic = false;                   ///< sums have the same bits on every run
  double empty = 0;                             ///< the value of a ball without points
};

/// Contiguous tensors, shaped like the queries but for the last axis.
struct PoolOutputs {
  TensorView values;                   ///< (...,C), of the features' type
  std::optional<TensorView> counts{};  ///< (...), int32
};

/// Checks the arguments, and returns the bytes of workspace that `ball_pool` needs; 0 on the CPU.
std::size_t ball_pool_workspace_size(const Points& points, const Clouds& queries,
                                     const TensorView& features, double radius,
                                     const PoolOptions& options = {});

/// For each query, reduces the features of the points within `radius`. On a GPU the work is
/// queued on the stream, with no allocation and no wait.
void ball_pool(const Points& points, const Clouds& queries, const TensorView& features,
               double radius, const PoolOutputs& outputs, const PoolOptions& options = {},
               const Execution& execution = {});

struct BallOptions {
  bool closed = true;  ///< whether a point at the radius is inside
};

/// The bytes of workspace that `ball_query` and `radius_search` need.
std::size_t ball_search_workspace_size(const Points& points, const Clouds& queries, double radius,
                                       const BallOptions& options = {});

struct BallQueryOutputs {
  TensorView indices;                  ///< (...,K), int32
  std::optional<TensorView> counts{};  ///< (...), int32
};

/// For each query, the K lowest indices within `radius`, ascending and padded with -1.
void ball_query(const Points& points, const Clouds& queries, double radius,
                const BallQueryOutputs& outputs, const BallOptions& options = {},
                const Execution& execution = {});

struct RadiusSearchOutputs {
  /// int64, one more than there are queries in the whole batch, padding included. Query i has the
  /// indices from `offsets[i]` up to `offsets[i + 1]`.
  TensorView offsets;
  /// Is called once, with the number of indices, and returns memory for them on the points' device.
  std::function<std::int32_t*(std::int64_t)> allocate_indices;
};

/// For each query, every index within `radius`, ascending. On a GPU it waits for their number.
void radius_search(const Points& points, const Clouds& queries, double radius,
                   const RadiusSearchOutputs& outputs, const BallOptions& options = {},
                   const Execution& execution = {});

struct KnnOutputs {
  TensorView indices;            ///< (...,k), int32; padded with -1
  TensorView squared_distances;  ///< (...,k), float64 if a coordinate is, or else float32
};

std::size_t knn_workspace_size(const Points& points, const Clouds& queries);

/// For each query, the k nearest points within `max_distance`, nearest first. A tie goes to the
/// lowest index. On a PointIndex of one cloud on the CPU, up to 100 queries with k up to 40
/// allocate nothing, so a loop may call it for each query, from any number of threads.
void knn(const Points& points, const Clouds& queries, double max_distance,
         const KnnOutputs& outputs, const Execution& execution = {});

/// The same at any distance.
inline void knn(const Points& points, const Clouds& queries, const KnnOutputs& outputs,
                const Execution& execution = {}) {
  knn(points, queries, std::numeric_limits<double>::infinity(), outputs, execution);
}

/// A query's neighbours are the points of its ball, its k nearest, or the k nearest in its ball.
struct NormalsOptions {
  std::optional<double> radius{};
  std::optional<std::int64_t> k{};
  std::optional<std::array<double, 3>>
      viewpoint{};  ///< normals face it; without one, they point up
};

/// All are float64 if a coordinate is, or else float32.
struct NormalsOutputs {
  TensorView normals;                     ///< (...,3), of unit length
  std::optional<TensorView> curvature{};  ///< (...), the least eigenvalue over the sum of all three
  std::optional<TensorView> eigenvalues{};  ///< (...,3), of the covariance, ascending
};

std::size_t normals_workspace_size(const Points& points, const Clouds& queries);

/// For each query, the direction in which its neighbours spread least. Fewer than 3 give NaN.
void normals(const Points& points, const Clouds& queries, const NormalsOutputs& outputs,
             const NormalsOptions& options, const Execution& execution = {});

std::size_t farthest_points_workspace_size(const Points& points);

/// Fills int32 `indices`, (B,count) or (count) for one cloud. The first is the first valid point
/// from `start` on, and each further one is the farthest from those before. A used-up cloud gives
/// -1.
void farthest_points(const Points& points, const TensorView& indices, std::int64_t start = 0,
                     const Execution& execution = {});

/// Gathers the rows that int32 or int64 `indices` name; -1 gives zeros. `out` has the indices'
/// shape and then the features' channels. It needs no workspace.
void group(const Clouds& features, const Clouds& indices, const TensorView& out,
           const Execution& execution = {});

std::size_t interpolate_workspace_size(const Points& points, const Clouds& queries,
                                       const TensorView& features);

/// For each query, the mean of its 3 nearest points' features, weighted by 1 / (distance + 1e-8).
void interpolate(const Points& points, const Clouds& queries, const TensorView& features,
                 const TensorView& out, const Execution& execution = {});

std::size_t chamfer_workspace_size(const Clouds& points, const Clouds& queries);

/// For each pair of clouds, the mean squared distance to the other cloud's nearest point, added
/// over both directions, or NaN if either is empty. `out` is (B), or has no axes for one cloud. It
/// is float32, or float64 if either cloud is. The batch must not be packed.
void chamfer(const Clouds& points, const Clouds& queries, const TensorView& out,
             const Execution& execution = {});

/// A pinhole camera, in pixels.
struct Intrinsics {
  double fx, fy, cx, cy;
};

/// Describes the points of (H,W) or (B,H,W) depth: (H*W,3) or (B,H*W,3), and float32 unless the
/// depth is float64. Its data is null.
TensorView lift_output(const TensorView& depth);

/// Turns each pixel into a point at z = depth / scale, with x to the right and y down. A depth that
/// is not finite and above 0 gives NaN. It needs no workspace.
void lift(const TensorView& depth, const Intrinsics& intrinsics, double scale,
          const TensorView& points, const Execution& execution = {});

}  // namespace vicino
