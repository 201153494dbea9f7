#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <variant>

#include "vicino/tensor.hpp"

namespace vicino {

/// The coordinates of one cloud, or of a batch of clouds.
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

/// A snapshot of points, sorted for searches of any radius up to its own. Copies share it.
class PointIndex {
 public:
  /// The bytes of device memory that an index of `points` lives in; 0 on the CPU.
  static std::size_t storage_size(const Clouds& points);

  /// On a GPU the index is built on the stream and lives in the workspace, which must hold
  /// `storage_size(points)` bytes and outlast the index's use.
  PointIndex(const Clouds& points, double radius, const Execution& execution = {});

  double radius() const;

  struct Data;  ///< private to the library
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

/// For each query, reduces the features of the points within `radius`. An empty ball gives zeros.
/// On a GPU the work is queued on the stream, with no allocation and no wait.
void ball_pool(const Points& points, const Clouds& queries, const TensorView& features,
               double radius, const PoolOutputs& outputs, const PoolOptions& options = {},
               const Execution& execution = {});

}  // namespace vicino
