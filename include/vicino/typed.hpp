// Calls that take containers and return their results. Each is the call of the same name in
// points.hpp, voxels.hpp or boxes.hpp, which has the rules.
//
// Results are in host memory. For views of a GPU's memory, a call allocates there, runs on the
// default stream, waits, and copies its results back.
#pragma once

#include <limits>
#include <optional>
#include <vector>

#include "vicino/array.hpp"
#include "vicino/vicino.hpp"
#include "vicino/view.hpp"

namespace vicino {

/// @cond
template <class T>
concept Searchable = Viewable<T> || std::same_as<T, PointIndex>;

namespace detail {

using Shape = std::vector<std::int64_t>;

template <class C>
struct ValueOfContainer {
  using type = typename decltype(vicino::view(std::declval<const C&>()))::value_type;
};

template <>
struct ValueOfContainer<PointIndex> {
  using type = float;  // so the queries decide
};

template <class C>
using ValueOf = typename ValueOfContainer<C>::type;

// What coordinates of these types are computed in.
template <class... C>
using ScalarOf = std::conditional_t<(std::same_as<ValueOf<C>, double> || ...), double, float>;

template <Viewable C>
TensorView input(const C& container) {
  return vicino::view(container).input();
}

template <Searchable C>
Points searched(const C& points) {
  if constexpr (std::same_as<C, PointIndex>) {
    return points;
  } else {
    return Clouds(input(points));
  }
}

inline int rank_of(const Points& points) {
  const auto* index = std::get_if<PointIndex>(&points);
  return index != nullptr ? index->points().xyz().rank : std::get<Clouds>(points).xyz().rank;
}

// The first `kept` axes of `like`, and then `more`.
inline Shape shape_of(const TensorView& like, int kept, const Shape& more = {}) {
  Shape shape(like.shape.begin(), like.shape.begin() + std::max(kept, 0));
  for (const std::int64_t side : more) shape.push_back(side);
  return shape;
}

inline Shape per_row(const TensorView& rows, const Shape& more = {}) {
  return shape_of(rows, rows.rank - 1, more);
}

inline std::int64_t checked(std::int64_t size, const char* name) {
  if (size >= 0 && size <= std::numeric_limits<int>::max()) return size;
  throw Error(Error::Kind::value, std::string(name) + " is " + std::to_string(size) +
                                      "; it must be from 0 to 2^31 - 1");
}

// Features with a number for each point get an axis of one channel, and so do their outputs.
struct Features {
  Features(const TensorView& features, int rank_with_channels)
      : lacks_channels(features.rank == rank_with_channels - 1), rows(with_channels(features)) {}

  TensorView with_channels(TensorView tensor) const {
    if (!lacks_channels || tensor.rank == TensorView::max_rank) return tensor;
    tensor.shape[tensor.rank] = tensor.strides[tensor.rank] = 1;
    ++tensor.rank;
    return tensor;
  }

  Shape channels() const {
    return lacks_channels || rows.rank == 0 ? Shape{} : Shape{rows.shape[rows.rank - 1]};
  }

  bool lacks_channels;
  TensorView rows;
};

// One call's outputs and workspace, on its device.
class Call {
 public:
  explicit Call(const TensorView& beside) : device_(beside.device) {}

  template <class T>
  TensorView output(Array<T>& array, Shape shape) {
    array = Array<T>(std::move(shape));
    TensorView tensor = array.view();
    if (!device_.is_cuda()) return tensor;
    staged_.emplace_back(DeviceBuffer(device_, array.size() * sizeof(T)), array.data());
    tensor.data = staged_.back().first.data();
    tensor.device = device_;
    return tensor;
  }

  template <class Size>
  Execution execution(Size workspace_size) {
    if (!device_.is_cuda()) return {};
    workspace_.emplace(device_, workspace_size());
    return {.workspace = workspace_->data(), .workspace_size = workspace_->size()};
  }

  void finish() const {
    if (!device_.is_cuda()) return;
    for (const auto& [buffer, host] : staged_) buffer.download(host);
    synchronize(device_);
  }

 private:
  Device device_;
  std::vector<std::pair<DeviceBuffer, void*>> staged_;
  std::optional<DeviceBuffer> workspace_;
};

inline Array<int> first_rows(const Array<int>& array, std::int64_t rows) {
  Shape shape = array.shape();
  shape[0] = rows;
  Array<int> part(std::move(shape));
  std::copy_n(array.begin(), part.size(), part.begin());
  return part;
}

}  // namespace detail
/// @endcond

template <class T>
struct KnnResult {
  Array<int> indices;          ///< (Q,k), padded with -1
  Array<T> squared_distances;  ///< (Q,k); double if a coordinate is
};

/// With an index of doubles, the queries must be doubles too.
template <Searchable P, Viewable Q>
auto knn(const P& points, const Q& queries, std::int64_t k,
         double max_distance = std::numeric_limits<double>::infinity()) {
  const Points among = detail::searched(points);
  const TensorView asked = detail::input(queries);
  const detail::Shape shape = detail::per_row(asked, {detail::checked(k, "k")});
  detail::Call call(asked);
  KnnResult<detail::ScalarOf<P, Q>> result;
  knn(among, asked, max_distance,
      {call.output(result.indices, shape), call.output(result.squared_distances, shape)},
      call.execution([&] { return knn_workspace_size(among, asked); }));
  call.finish();
  return result;
}

struct BallQueryResult {
  Array<int> indices;  ///< (Q,max_neighbors), padded with -1
  Array<int> counts;   ///< (Q)
};

template <Searchable P, Viewable Q>
BallQueryResult ball_query(const P& points, const Q& queries, double radius,
                           std::int64_t max_neighbors, const BallOptions& options = {}) {
  const Points among = detail::searched(points);
  const TensorView asked = detail::input(queries);
  const detail::Shape width{detail::checked(max_neighbors, "max_neighbors")};
  detail::Call call(asked);
  BallQueryResult result;
  ball_query(among, asked, radius,
             {call.output(result.indices, detail::per_row(asked, width)),
              call.output(result.counts, detail::per_row(asked))},
             options, call.execution([&] {
               return ball_search_workspace_size(among, asked, radius, options);
             }));
  call.finish();
  return result;
}

struct RadiusSearchResult {
  Array<int> indices;
  Array<std::int64_t> offsets;  ///< (Q+1)

  /// The indices in query i's ball.
  std::span<const int> ball(std::int64_t i) const {
    return {indices.data() + offsets[i], indices.data() + offsets[i + 1]};
  }
};

template <Searchable P, Viewable Q>
RadiusSearchResult radius_search(const P& points, const Q& queries, double radius,
                                 const BallOptions& options = {}) {
  const Points among = detail::searched(points);
  const TensorView asked = detail::input(queries);
  std::int64_t balls = 1;
  for (const std::int64_t side : detail::per_row(asked)) balls *= side;
  detail::Call call(asked);
  RadiusSearchResult result;
  const auto allocate = [&](std::int64_t count) {
    return static_cast<int*>(call.output(result.indices, {count}).data);
  };
  radius_search(
      among, asked, radius, {call.output(result.offsets, {balls + 1}), allocate}, options,
      call.execution([&] { return ball_search_workspace_size(among, asked, radius, options); }));
  call.finish();
  return result;
}

template <class T>
struct PoolResult {
  Array<T> values;    ///< (Q,C), or (Q) for features (P)
  Array<int> counts;  ///< (Q)
};

template <Searchable P, Viewable Q, Viewable F>
auto ball_pool(const P& points, const Q& queries, const F& features, double radius,
               const PoolOptions& options = {}) {
  const Points among = detail::searched(points);
  const TensorView asked = detail::input(queries);
  const detail::Features given(detail::input(features), detail::rank_of(among));
  detail::Call call(asked);
  PoolResult<detail::ValueOf<F>> result;
  const TensorView values = call.output(result.values, detail::per_row(asked, given.channels()));
  ball_pool(among, asked, given.rows, radius,
            {given.with_channels(values), call.output(result.counts, detail::per_row(asked))},
            options, call.execution([&] {
              return ball_pool_workspace_size(among, asked, given.rows, radius, options);
            }));
  call.finish();
  return result;
}

template <class T>
struct NormalsResult {
  Array<T> normals;    ///< (Q,3)
  Array<T> curvature;  ///< (Q)
};

template <Searchable P, Viewable Q>
auto normals(const P& points, const Q& queries, const NormalsOptions& options) {
  const Points among = detail::searched(points);
  const TensorView asked = detail::input(queries);
  detail::Call call(asked);
  NormalsResult<detail::ScalarOf<P, Q>> result;
  normals(among, asked,
          {call.output(result.normals, detail::per_row(asked, {3})),
           call.output(result.curvature, detail::per_row(asked))},
          options, call.execution([&] { return normals_workspace_size(among, asked); }));
  call.finish();
  return result;
}

/// (count) indices, or (B,count) for a batch.
template <Viewable P>
Array<int> farthest_points(const P& points, std::int64_t count, std::int64_t start = 0) {
  const TensorView xyz = detail::input(points);
  const detail::Shape shape =
      detail::shape_of(xyz, xyz.rank - 2, {detail::checked(count, "count")});
  detail::Call call(xyz);
  Array<int> indices;
  farthest_points(xyz, call.output(indices, shape), start,
                  call.execution([&] { return farthest_points_workspace_size(xyz); }));
  call.finish();
  return indices;
}

/// The result has the indices' shape, and then the features' channels, unless they are (P).
template <Viewable F, Viewable I>
auto group(const F& features, const I& indices) {
  const detail::Features given(detail::input(features), 2);
  const TensorView rows = detail::input(indices);
  detail::Call call(rows);
  Array<detail::ValueOf<F>> values;
  const TensorView out = call.output(values, detail::shape_of(rows, rows.rank, given.channels()));
  group(given.rows, rows, given.with_channels(out));
  call.finish();
  return values;
}

/// (Q,C), or (Q) for features (P).
template <Searchable P, Viewable Q, Viewable F>
auto interpolate(const P& points, const Q& queries, const F& features) {
  const Points among = detail::searched(points);
  const TensorView asked = detail::input(queries);
  const detail::Features given(detail::input(features), detail::rank_of(among));
  detail::Call call(asked);
  Array<detail::ValueOf<F>> values;
  const TensorView out = call.output(values, detail::per_row(asked, given.channels()));
  interpolate(among, asked, given.rows, given.with_channels(out),
              call.execution([&] { return interpolate_workspace_size(among, asked, given.rows); }));
  call.finish();
  return values;
}

/// One value for each pair of clouds.
template <Viewable P, Viewable Q>
auto chamfer(const P& points, const Q& queries) {
  const TensorView among = detail::input(points);
  const TensorView asked = detail::input(queries);
  detail::Call call(asked);
  Array<detail::ScalarOf<P, Q>> distances;
  chamfer(among, asked, call.output(distances, detail::shape_of(asked, asked.rank - 2)),
          call.execution([&] { return chamfer_workspace_size(among, asked); }));
  call.finish();
  return distances;
}

/// (H*W,3) points of (H,W) depth.
template <Viewable D>
auto lift(const D& depth, const Intrinsics& intrinsics, double scale = 1) {
  const TensorView image = detail::input(depth);
  const TensorView layout = lift_output(image);
  detail::Call call(image);
  Array<detail::ScalarOf<D>> points;
  lift(image, intrinsics, scale, call.output(points, detail::shape_of(layout, layout.rank)));
  call.finish();
  return points;
}

struct VoxelResult {
  Array<int> sites;           ///< (V,4)
  Array<int> voxel_of_point;  ///< (P); -1 for none
};

template <Viewable P>
VoxelResult voxelize(const P& points, const VoxelGrid& grid) {
  const TensorView xyz = detail::input(points);
  detail::Call call(xyz);
  VoxelResult result;
  Array<int> needed;
  const TensorView voxels = call.output(result.voxel_of_point, detail::per_row(xyz));
  voxelize(xyz, grid,
           {call.output(result.sites, {result.voxel_of_point.size(), 4}), voxels,
            call.output(needed, {})},
           call.execution([&] { return voxelize_workspace_size(xyz); }));
  call.finish();
  result.sites = detail::first_rows(result.sites, needed[0]);
  return result;
}

/// In cubes of that size, from the origin.
template <Viewable P>
VoxelResult voxelize(const P& points, double size) {
  return voxelize(points, VoxelGrid{.size = {size, size, size}});
}

/// (count,C), or (count) for features (P).
template <Viewable F, Viewable I>
auto voxel_pool(const F& features, const I& voxel_of_point, std::int64_t count,
                const VoxelPoolOptions& options = {}) {
  const TensorView voxels = detail::input(voxel_of_point);
  const detail::Features given(detail::input(features), voxels.rank + 1);
  detail::Shape shape = given.channels();
  shape.insert(shape.begin(), detail::checked(count, "count"));
  detail::Call call(voxels);
  Array<detail::ValueOf<F>> values;
  voxel_pool(given.rows, voxels, given.with_channels(call.output(values, shape)), options,
             call.execution(
                 [&] { return voxel_pool_workspace_size(given.rows, voxels, count, options); }));
  call.finish();
  return values;
}

/// Each point's cluster, or -1.
template <Viewable P>
Array<int> cluster(const P& points, double radius, const ClusterOptions& options = {}) {
  const TensorView xyz = detail::input(points);
  detail::Call call(xyz);
  Array<int> clusters;
  cluster(xyz, radius, call.output(clusters, detail::per_row(xyz)), options,
          call.execution([&] { return cluster_workspace_size(xyz); }));
  call.finish();
  return clusters;
}

/// (N,M), or (N) if paired.
template <Viewable A, Viewable B>
auto box_iou(const A& a, const B& b, const BoxIouOptions& options = {}) {
  const TensorView rows = detail::input(a);
  const TensorView columns = detail::input(b);
  const detail::Shape more = options.paired ? detail::Shape{} : detail::per_row(columns);
  detail::Call call(rows);
  Array<detail::ScalarOf<A, B>> overlaps;
  box_iou(rows, columns, call.output(overlaps, detail::per_row(rows, more)), options);
  call.finish();
  return overlaps;
}

/// The rows that are kept, best first.
template <Viewable B, Viewable S>
Array<int> nms(const B& boxes, const S& scores, const NmsOptions& options) {
  const NmsInputs inputs{detail::input(boxes), detail::input(scores)};
  detail::Call call(inputs.boxes);
  Array<int> rows;
  Array<int> needed;
  nms(inputs, options, {call.output(rows, {inputs.boxes.shape[0]}), call.output(needed, {})},
      call.execution([&] { return nms_workspace_size(inputs); }));
  call.finish();
  return detail::first_rows(rows, needed[0]);
}

/// Each point's lowest box, or -1.
template <Viewable P, Viewable B>
Array<int> points_in_boxes(const P& points, const B& boxes) {
  const TensorView xyz = detail::input(points);
  detail::Call call(xyz);
  Array<int> owners;
  points_in_boxes(xyz, detail::input(boxes), call.output(owners, detail::per_row(xyz)));
  call.finish();
  return owners;
}

}  // namespace vicino
