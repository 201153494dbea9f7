// Makes the sweep's calls from C++. Tensors are a draw's arrays, its results, and one spare int32.
#include <cstdio>
#include <map>
#include <optional>
#include <string_view>
#include <vicino/vicino.hpp>

namespace {

using namespace vicino;
using std::int64_t;

// It grows, and is kept from call to call, as a program would keep it.
struct Workspace {
  std::optional<DeviceBuffer> buffer;

  template <class Size>
  Execution on(Device device, Size size) {
    if (!device.is_cuda()) return {};
    if (!buffer || buffer->size() < size()) buffer.emplace(device, size());
    return {.workspace = buffer->data(), .workspace_size = buffer->size()};
  }
};

Workspace scratch, storage;
std::optional<PointIndex> kept_index;

#define WITH(size) scratch.on(t[0].device, [&] { return size; })
#define CALL(name) \
  {                \
    #name, [](const TensorView* t, [[maybe_unused]] const double* n)

ConvOptions window(const double* n) {
  const auto [stride, padding] = std::pair<int64_t, int64_t>(n[0], n[1]);
  return {.stride = {stride, stride}, .padding = {padding, padding}, .groups = int64_t(n[2])};
}

// clang-format off
const std::map<std::string_view, void (*)(const TensorView*, const double*)> calls{
  CALL(index) {
    kept_index.emplace(t[0], storage.on(t[0].device, [&] { return PointIndex::storage_size(t[0]); }));
  }},
  CALL(indexed_knn) { knn(*kept_index, t[1], {t[2], t[3]}, WITH(knn_workspace_size(*kept_index, t[1]))); }},
  CALL(knn) { knn(t[0], t[1], {t[2], t[3]}, WITH(knn_workspace_size(t[0], t[1]))); }},
  CALL(ball_query) {
    ball_query(t[0], t[1], n[0], {t[2], t[3]}, {}, WITH(ball_search_workspace_size(t[0], t[1], n[0])));
  }},
  CALL(radius_search) {
    radius_search(t[0], t[1], n[0], {t[3], [&](int64_t) { return static_cast<int*>(t[2].data); }}, {},
                  WITH(ball_search_workspace_size(t[0], t[1], n[0])));
  }},
  CALL(ball_pool) {
    const PoolOptions options{static_cast<Reduce>(n[1])};
    ball_pool(t[0], t[1], t[2], n[0], {t[3]}, options,
              WITH(ball_pool_workspace_size(t[0], t[1], t[2], n[0], options)));
  }},
  CALL(normals) {
    normals(t[0], t[1], {t[2], t[3]}, {.k = int64_t(n[0])}, WITH(normals_workspace_size(t[0], t[1])));
  }},
  CALL(chamfer) { chamfer(t[0], t[1], t[2], WITH(chamfer_workspace_size(t[0], t[1]))); }},
  CALL(farthest_points) { farthest_points(t[0], t[1], 0, WITH(farthest_points_workspace_size(t[0]))); }},
  CALL(interpolate) {
    interpolate(t[0], t[1], t[2], t[3], WITH(interpolate_workspace_size(t[0], t[1], t[2])));
  }},
  CALL(cluster) { cluster(t[0], n[0], t[1], {}, WITH(cluster_workspace_size(t[0]))); }},
  CALL(group) { group(t[0], t[1], t[2]); }},
  CALL(voxel_pool) {
    const VoxelPoolOptions options{static_cast<Reduce>(n[0])};
    voxel_pool(t[0], t[1], t[2], options, WITH(voxel_pool_workspace_size(t[0], t[1], t[2].shape[0], options)));
  }},
  CALL(voxelize) {
    voxelize(t[0], {{n[0], n[0], n[0]}}, {t[1], t[2], t[4]}, WITH(voxelize_workspace_size(t[0])));
    voxel_pool(t[0], t[2], t[3], {}, WITH(voxel_pool_workspace_size(t[0], t[2], t[3].shape[0])));
  }},
  CALL(voxel_members) { voxel_members(t[0], t[1], t[2]); }},
  CALL(merge_sites) {
    const auto stride = static_cast<int64_t>(n[0]);
    merge_sites(t[0], {stride, stride, stride}, {t[1], t[2], t[3]}, WITH(merge_sites_workspace_size(t[0])));
  }},
  CALL(interpolate_voxels) {
    interpolate_voxels(t[0], t[1], t[2], {{1, 1, 1}}, t[3], WITH(interpolate_voxels_workspace_size(t[1], t[2])));
  }},
  CALL(to_dense) { to_dense(t[0], t[1], t[2], WITH(to_dense_workspace_size(t[0], t[1], t[2]))); }},
  CALL(curve_order) { curve_order(t[0], Curve::z, t[1], WITH(curve_order_workspace_size(t[0]))); }},
  CALL(lift) { lift(t[0], {n[0], n[1], n[2], n[3]}, 1000, t[1]); }},
  CALL(box_iou) { box_iou(t[0], t[1], t[2], {.bev = true}); }},
  CALL(nms) { nms({t[0], t[1]}, {n[0]}, {t[2], t[3]}, WITH(nms_workspace_size({t[0], t[1]}))); }},
  CALL(points_in_boxes) { points_in_boxes(t[0], t[1], t[2]); }},
  CALL(conv2d) {
    const ConvInputs inputs{t[0], t[1], t[2]};
    conv2d(inputs, t[3], window(n), {}, WITH(conv2d_workspace_size(inputs, window(n))));
  }},
  CALL(conv_transpose2d) {
    const ConvInputs inputs{t[0], t[1], t[2]};
    conv_transpose2d(inputs, t[3], window(n), WITH(conv_transpose2d_workspace_size(inputs, window(n))));
  }},
  CALL(sparse_conv) {
    const SparseMapOptions options{.kernel = {3, 3, 3}, .submanifold = true};
    const SparseMap map(t[2], options,
                        storage.on(t[0].device, [&] { return SparseMap::storage_size(t[2], options); }));
    const SparseConvInputs inputs{t[0], {t[1].data, t[1].dtype, {t[1].shape[0], 27, t[1].shape[4]}, t[1].device}};
    sparse_conv(inputs, map, t[3], {}, WITH(sparse_conv_workspace_size(inputs, map)));
  }},
  CALL(attention) { attention({t[0], t[1]}, {t[2]}, WITH(attention_workspace_size({t[0], t[1]}))); }},
};
// clang-format on

}  // namespace

extern "C" bool sweep_call(const char* name, const TensorView* tensors, const double* numbers) try {
  calls.at(name)(tensors, numbers);
  return true;
} catch (const std::exception& error) {
  (void)std::fprintf(stderr, "%s: %s\n", name, error.what());
  return false;
}
