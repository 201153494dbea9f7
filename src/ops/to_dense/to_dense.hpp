// A cell gets its first row, and padding rows are skipped.
#pragma once

#include "sparse/dense_params.hpp"
#include "voxels/sites.hpp"

namespace vicino::ops {

template <class View>
struct DenseArgs {
  View features, sites;
  std::array<SizeOf<View>, 3> shape{};
  SizeOf<View> batch_size = 1;
  bool channels_first = true;
  Into<View> out{};  // (B,C,I,J,K) with any strides, whatever `channels_first` is
  bool with_written = true;
  VICINO_FIELDS(DenseArgs, features, sites, shape, batch_size, channels_first, out, with_written)
};

// The grid is (B, C, cells) or (B, cells, C). `written` says which rows went into it.
struct ToDense final : Operator {
  template <class View>
  using Args = DenseArgs<View>;
  static constexpr OpInfo info{.name = "to_dense", .outputs = {"grid", "written"}};

  explicit ToDense(const Args<TensorView>& args);

  template <class View>
  static std::vector<View> layouts(const Args<View>& args) {
    const View& features = args.features;
    const SizeOf<View> cells = args.shape[0] * args.shape[1] * args.shape[2];
    std::array sizes{args.batch_size, cells, size_from_end(features, 1)};
    if (args.channels_first) std::swap(sizes[1], sizes[2]);
    std::vector views{layout_of(features, 0, sizes, features.dtype)};
    if (args.with_written) views.push_back(layout(features, 1, {}, DType::int8));
    return views;
  }

  void on_cpu(Buffers& buffers) const override;
  Prepared plan(const Limits& limits) const override;

  kernels::DenseParams params;  // without its memory
  bool has_gaps = false;
};

}  // namespace vicino::ops
