// The voxel operators. Each has a `fake`, which takes traced tensors.
#include <nanobind/stl/array.h>
#include <nanobind/stl/function.h>

#include "clouds.hpp"
#include "configs.hpp"
#include "operators.hpp"
#include "ops/sparse_conv/sparse_conv.hpp"
#include "ops/sparse_map/sparse_map.hpp"
#include "ops/voxel_pool/voxel_pool.hpp"
#include "ops/voxelize/voxelize.hpp"
#include "scalars.hpp"
#include "traced.hpp"

namespace vicino::python {
namespace {

using Any = nb::handle;
using Triple = std::array<double, 3>;

Cells read_cells(Any three, const char* name) {
  return {read_integer(three[0], name), read_integer(three[1], name), read_integer(three[2], name)};
}

std::optional<Cells> read_shape(Any shape) {
  return shape.is_none() ? std::nullopt : std::optional(read_cells(shape, "shape"));
}

std::optional<std::int64_t> read_capacity(Any capacity) {
  return capacity.is_none() ? std::nullopt : std::optional(read_integer(capacity, "capacity"));
}

// A submanifold map gives one table twice, and says which use of it is mirrored.
ops::PairTables read_tables(Arrays& arrays, Any written, Any other, bool mirrored) {
  return {arrays.read(written, "the map"), arrays.read(other, "the map"), mirrored};
}

ops::SparseConv read_layer(Arrays& arrays, Any weight, Any bias, Any residual, Any written,
                           Any read, bool mirrored, Any activation, double slope) {
  const SparseConvInputs inputs{arrays.first.view, arrays.read(weight, "weight"),
                                arrays.read_any(bias, "bias"),
                                arrays.read_any(residual, "residual")};
  return {inputs, read_tables(arrays, written, read, mirrored), read_activation(activation), slope};
}

bool is_on_gpu(Any traced) { return nb::cast<bool>(traced.attr("is_cuda")); }

SparseMapOptions window_of(Any kernel, Any stride, Any padding, Any dilation, Any shape,
                           Any capacity) {
  return {.kernel = read_cells(kernel, "kernel"),
          .stride = read_cells(stride, "stride"),
          .padding = read_cells(padding, "padding"),
          .dilation = read_cells(dilation, "dilation"),
          .shape = read_shape(shape),
          .capacity = read_capacity(capacity)};
}

void bind_sites(nb::module_& module) {
  define(module, "voxelize",
         [](Any points, Triple size, Triple origin, Any shape, Any capacity, const Tables& tables) {
           const CloudsArgument given(points, tables, ops::point_names);
           return execute(prepare(ops::Voxelize(given.clouds, {size, origin, read_shape(shape)},
                                                read_capacity(capacity))),
                          given.rows);
         });
  define(module, "fake_voxelize", [](Any points, nb::object count) {
    return fake(ops::Voxelize::layouts<Traced>({points, "points"}, Symbol(std::move(count))));
  });

  define(module, "window_sites",
         [](Any given, Any kernel, Any stride, Any padding, Any dilation, Any shape, Any capacity,
            bool backwards) {
           const Array sites = read_array(given, "sites");
           const auto options = window_of(kernel, stride, padding, dilation, shape, capacity);
           return execute(prepare(ops::WindowSites(sites.view, options, backwards)), sites);
         });
  define(module, "fake_window_sites", [](Any sites, nb::object count) {
    return fake(ops::WindowSites::layouts<Traced>({sites, "sites"}, Symbol(std::move(count))));
  });

  // Without output sites, the map is submanifold.
  define(module, "site_pairs",
         [](Any sites, Any outputs, Any kernel, Any stride, Any padding, Any dilation, Any shape,
            Any capacity) {
           Arrays arrays(sites, "sites");
           auto options = window_of(kernel, stride, padding, dilation, shape, capacity);
           options.submanifold = outputs.is_none();
           const ops::SitePairs call(arrays.first.view, arrays.read_any(outputs, "outputs"),
                                     options);
           return execute(prepare(call), arrays.first);
         });
  define(module, "fake_site_pairs", [](Any sites, Any outputs, Cells kernel) {
    const Traced found = outputs.is_none() ? Traced() : Traced(outputs, "outputs");
    return fake(
        ops::SitePairs::layouts<Traced>({sites, "sites"}, outputs.is_none() ? nullptr : &found,
                                        kernel[0] * kernel[1] * kernel[2], is_on_gpu(sites)));
  });
}

void bind_features(nb::module_& module) {
  define(module, "voxel_pool", [](Any features, Any indices, Any count, Any reduce, bool winners) {
    Arrays arrays(features, "features");
    const VoxelPoolOptions options{read_reduce(reduce), torch::wants_determinism(arrays.first)};
    return execute(prepare(ops::VoxelPool(arrays.first.view, arrays.read(indices, "voxel_of_point"),
                                          read_integer(count, "count"), options, winners)),
                   arrays.first);
  });
  define(module, "fake_voxel_pool", [](Any features, nb::object count, bool winners) {
    return fake(
        ops::VoxelPool::layouts<Traced>({features, "features"}, Symbol(std::move(count)), winners));
  });

  define(module, "sparse_conv",
         [](Any features, Any weight, Any bias, Any residual, Any written, Any read, bool mirrored,
            Any activation, Any slope) {
           Arrays arrays(features, "features");
           return execute(
               prepare(read_layer(arrays, weight, bias, residual, written, read, mirrored,
                                  activation, read_number(slope, "negative_slope"))),
               arrays.first);
         });
  define(module, "tune_sparse_conv",
         [](Any features, Any weight, Any written, Any read, bool mirrored,
            const TuningProgress& progress) {
           Arrays arrays(features, "features");
           const nb::none none;
           const ops::SparseConv call =
               read_layer(arrays, weight, none, none, written, read, mirrored, none, 0);
           return tuning_of([&] { return call.tune(progress); });
         });
  define(module, "fake_sparse_conv", [](Any weight, Any written) {
    return fake(ops::SparseConv::layouts<Traced>({weight, "weight"}, {written, "the map"}));
  });

  define(module, "sparse_weight_gradient",
         [](Any features, Any gradient, Any written, Any read, bool mirrored) {
           Arrays arrays(features, "features");
           const ops::SparseWeightGradient call(arrays.first.view,
                                                arrays.read(gradient, "the gradient"),
                                                read_tables(arrays, written, read, mirrored));
           return execute(prepare(call), arrays.first);
         });
  define(module, "fake_sparse_weight_gradient", [](Any features, Any gradient, Any written) {
    const auto lines = nb::cast<std::int64_t>(nb::int_(written.attr("size")(0)));
    return fake(ops::SparseWeightGradient::layouts<Traced>(
        {features, "features"}, {gradient, "the gradient"},
        ops::taps_of(lines, is_on_gpu(written))));
  });
}

}  // namespace

void bind_voxels(nb::module_& module) {
  bind_sites(module);
  bind_features(module);
}

}  // namespace vicino::python
