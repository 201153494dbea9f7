#include "ops/grouped_mlp/grouped_mlp.hpp"

#include "points/clouds.hpp"

namespace vicino {
namespace {

constexpr int max_width = 1 << 16;

void check_floats(const TensorView& tensor, const char* name,
                  std::initializer_list<std::int64_t> shape) {
  ops::check_contiguous(tensor, name, {nullptr, DType::float32, shape});
}

void check_balls(const GroupedRows& rows) {
  const auto& [points, centres, projected, indices, counts] = rows;
  if (points.rank != 3 || centres.rank != 3 || points.device.is_cuda()) {
    fail_value("points is on ", points.device, " with shape ", shape_of(points),
               "; it must be (B, P, 3) on the CPU");
  }
  const DType scalar = ops::scalar_of(points.dtype);
  ops::check_contiguous(points, "points", ops::per_row(points, {3}, scalar));
  ops::check_contiguous(centres, "centres", ops::layout(points, 1, {centres.shape[1], 3}, scalar));
  const int cap = ops::check_size(ops::columns_of(indices), "the cap", 1, ops::max_rows);
  const int queries = ops::check_size(centres.shape[0] * centres.shape[1], "the number of centres",
                                      0, ops::max_rows);
  const auto* lists = static_cast<const int*>(
      ops::check_contiguous(indices, "indices", ops::per_row(centres, {cap}, DType::int32)));
  const auto* sizes = static_cast<const int*>(
      ops::check_contiguous(counts, "counts", ops::per_row(centres, {}, DType::int32)));
  for (int query = 0; query < queries; ++query, lists += cap) {
    for (const int index : std::span(lists, ops::check_size(sizes[query], "a count", 0, cap))) {
      if (index < 0 || index >= points.shape[1])
        fail_value("indices holds ", index, ", which is no point");
    }
  }
}

}  // namespace

ops::GroupedMlp::GroupedMlp(const GroupedRows& rows, std::vector<MlpLayer> layers,
                            bool keeps_winners)
    : rows(rows), layers(std::move(layers)) {
  check_balls(rows);
  check_size(std::ssize(this->layers), "the number of layers", 1, max_width);
  std::int64_t channels = 3;
  std::int64_t all_filters = 0;
  for (const MlpLayer& layer : this->layers) {
    const int filters = check_size(layer.weight.shape[0], "a layer's width", 1, max_width);
    check_floats(layer.weight, "a weight", {filters, channels});
    check_floats(layer.gain, "a norm's weight", {filters});
    check_floats(layer.bias, "a norm's bias", {filters});
    if (layer.mean) {
      check_floats(*layer.mean, "a running mean", {filters});
      check_floats(layer.variance.value_or(TensorView{}), "a running variance", {filters});
    }
    all_filters += channels = filters;
  }
  if (rows.projected) {
    check_contiguous(*rows.projected, "the features' product",
                     per_row(rows.points, {this->layers[0].filters()}, DType::float32));
  }
  device = rows.points.device;
  outputs = {per_row(rows.centres, {channels}, DType::float32),
             layout(rows.points, 0, {2, all_filters}, DType::float32)};
  if (keeps_winners)
    outputs.insert(outputs.end(), {per_row(rows.centres, {channels}, DType::int32), outputs[0]});
}

// The constructor has refused every tensor on a card, and a bundle needs nothing for the CPU.
Prepared ops::GroupedMlp::plan(const Limits& /*limits*/) const { return blank(); }

ops::GroupedMlpGradient::GroupedMlpGradient(GroupedMlp forward, bool of_coordinates)
    : forward(std::move(forward)) {
  const GroupedRows& rows = this->forward.rows;
  std::int64_t parameters = 0;
  for (const MlpLayer& layer : this->forward.layers)
    parameters += element_count(layer.weight) + 2 * layer.filters();
  const int coordinates = of_coordinates ? 3 : 0;
  device = rows.points.device;
  outputs = {
      layout(rows.points, 0, {parameters}, DType::float32),
      per_row(rows.points, {rows.projected ? columns_of(*rows.projected) : 0}, DType::float32),
      per_row(rows.points, {coordinates}, DType::float32),
      per_row(rows.centres, {coordinates}, DType::float32)};
}

}  // namespace vicino
