// Property tests of the voxel operators against their references.
#include <cstring>
#include <set>

#include "cpu/parallel.hpp"
#include "cuda/gpu.hpp"
#include "cuda/stream.hpp"
#include "ops/sparse_map/sparse_map.hpp"
#include "pool_case.hpp"
#include "voxels/reference.hpp"

namespace vicino::test {
namespace {

using reference::Site;
constexpr Site padding{-1, -1, -1, -1};

template <class T>
std::vector<T> contents(const TensorView& tensor) {
  std::vector<T> values(element_count(tensor) * sizeof(int) / sizeof(T));
  if (values.empty()) return values;
  if (tensor.device.is_cuda()) {
    const cuda::ContextScope scope(cuda::gpu(tensor.device));
    cuda::copy_and_wait(values.data(), tensor.data, values.size() * sizeof(T), nullptr);
  } else {
    std::memcpy(values.data(), tensor.data, values.size() * sizeof(T));
  }
  return values;
}

Tensor small_integers(Random& random, DType dtype, const std::vector<std::int64_t>& shape) {
  using enum Tensor::Layout;
  Tensor values(dtype, shape,
                shape.size() < 2 ? dense : random.one_of({dense, dense, offset, columns_first}));
  for (std::int64_t i = 0; i < values.size(); ++i) values.set(i, random.below(5) - 2);
  return values;
}

class Voxels : public OnDevice {};

TEST_P(Voxels, SitesAndPooledValuesMatchTheReference) {
  for (int trial = 0; trial < 4; ++trial) {
    SCOPED_TRACE(trial);
    Random random(4 * kind() + trial);
    PoolCase call = random_case(kind(), trial);
    const double size = random.one_of({0.01, 0.3, 5.0});
    const VoxelGrid grid{{size, 2 * size, size}, {-1, -0.7, -1}, Cells{1 << 20, 40, 1 << 20}};
    reference::Voxels expected = reference::voxelize(call.points.on({}), grid);
    const auto needed = static_cast<int>(expected.sites.size());
    const int capacity = random.one_of({needed, needed / 2, needed + 300});
    expected.sites.resize(capacity, padding);
    for (int& voxel : expected.of_points) voxel = voxel < capacity ? voxel : -1;

    Tensor sites(DType::int32, {capacity, 4});
    Tensor voxels = blank_like(call.points.xyz, DType::int32, {});
    Tensor count(DType::int32, {});
    const Clouds points = call.points.on(device());
    const VoxelOutputs outputs{sites.on(device()), voxels.on(device()), count.on(device())};
    voxelize(points, grid, outputs, Workspace(device(), voxelize_workspace_size(points)).execution);
    ASSERT_EQ(contents<Site>(outputs.sites), expected.sites);
    ASSERT_EQ(contents<int>(outputs.voxel_of_point), expected.of_points);
    ASSERT_EQ(contents<int>(outputs.needed)[0], needed);

    const std::int64_t rows = voxels.size();
    const auto dtype = static_cast<DType>(kind() % 4);
    const std::int64_t channels = random.one_of({1, 5, 64});
    Tensor features = small_integers(random, dtype, {rows, channels});
    VoxelPoolOptions options{static_cast<Reduce>(trial), kind() % 8 >= 4};
    if (trial == 3 && kind() % 2 == 1) options.max_points = 3;
    const TensorView indices(outputs.voxel_of_point.data, DType::int32, {rows}, device());
    const std::vector<reference::Sum> values =
        reference::voxel_pool(ops::VoxelPool({features.on({}),
                                              {expected.of_points.data(), DType::int32, {rows}},
                                              capacity,
                                              options.reduce,
                                              {},
                                              false,
                                              options.max_points}));
    const TensorView given = features.on(device());
    Tensor out(dtype, {capacity, channels});
    const Workspace workspace(device(),
                              voxel_pool_workspace_size(given, indices, capacity, options));
    voxel_pool(given, indices, out.on(device()), options, workspace.execution);
    expect_sums(out, values, DType::float32);

    if (options.reduce >= Reduce::sum) continue;
    Tensor winners(DType::int32, {capacity, channels});
    run_plan(prepare(ops::VoxelPool({given, indices, capacity, options.reduce, {}, true})),
             {{out.on(device()).data, nullptr, winners.on(device()).data}});
    winners.fetch();
    std::vector<int> lowest(values.size(), -1);
    for (std::int64_t i = features.size() - 1; i >= 0; --i) {
      const std::int64_t at = expected.of_points[i / channels] * channels + i % channels;
      if (at >= 0 && features.get(i) == values[at].value)
        lowest[at] = static_cast<int>(i / channels);
    }
    ASSERT_EQ(contents<int>(winners.on({})), lowest);
  }
}

VICINO_ON_EACH_DEVICE(Voxels, 16);

// Many threads share one table of sites, and each pools a range of voxels.
TEST(CpuVoxels, ThreadsChangeNoBit) {
  constexpr std::int64_t rows = 1 << 18;
  constexpr std::int64_t pooled_rows = 1 << 14;
  constexpr std::int64_t channels = 3 * rows / pooled_rows;
  Random random(0);
  std::vector<float> xyz(3 * rows);
  for (float& value : xyz) value = static_cast<float>(random.uniform() * random.uniform());
  const auto results_on = [&](int threads) {
    const cpu::ThreadCount count(threads);
    std::vector<int> sites(4 * 1000);
    std::vector<int> voxels(rows);
    int needed = 0;
    voxelize(TensorView(xyz.data(), DType::float32, {rows, 3}), {{0.25, 0.25, 0.25}},
             {{sites.data(), DType::int32, {1000, 4}},
              {voxels.data(), DType::int32, {rows}},
              {&needed, DType::int32, {}}});
    std::vector<std::vector<float>> pooled;
    for (const Reduce reduce : {Reduce::min, Reduce::mean}) {
      voxel_pool(
          {xyz.data(), DType::float32, {pooled_rows, channels}},
          {voxels.data(), DType::int32, {pooled_rows}},
          {pooled.emplace_back(needed * channels).data(), DType::float32, {needed, channels}},
          {reduce});
    }
    std::vector<int> fine(4 * rows);
    for (int i = 0; i < 4 * rows; ++i) fine[i] = static_cast<int>(9 * std::abs(xyz[i * 3 / 4])) - 1;
    std::vector<int> merged(4 * 500);
    std::vector<int> places(rows);
    merge_sites({fine.data(), DType::int32, {rows, 4}}, {1, 2, 3},
                {{merged.data(), DType::int32, {500, 4}},
                 {places.data(), DType::int32, {rows}},
                 {&needed, DType::int32, {}}});
    return std::tuple(sites, voxels, pooled, merged, places, needed);
  };
  EXPECT_TRUE(results_on(1) == results_on(8));
}

SparseMapOptions random_window(Random& random, bool submanifold) {
  SparseMapOptions options{.kernel = {}, .submanifold = submanifold};
  Cells shape;
  for (int axis = 0; axis < 3; ++axis) {
    options.kernel[axis] = submanifold ? random.one_of({1, 3, 3, 5}) : random.one_of({1, 2, 3, 4});
    options.dilation[axis] = random.one_of({1, 1, 2, 3});
    if (!submanifold) options.stride[axis] = random.one_of({1, 2, 2, 3, 4});
    if (!submanifold) options.padding[axis] = random.below(3);
    shape[axis] = 13 + random.below(3);
  }
  if (random.below(2) == 0) options.shape = shape;
  return options;
}

// In two clouds, with some padding, and with negative cells where there is no shape.
std::vector<Site> random_sites(Random& random, const SparseMapOptions& options) {
  const int low = options.shape ? 0 : -6;
  std::set<Site> seen;
  std::vector<Site> sites;
  for (int left = random.one_of({0, 1, 150, 150, 700, 2101}); left > 0; --left) {
    const Site site{random.below(2), low + random.below(13), low + random.below(5),
                    low + random.below(13)};
    sites.push_back(seen.insert(site).second ? site : Site{-1, site[1], site[2], site[3]});
  }
  return sites;
}

Tensor as_tensor(const std::vector<Site>& sites) {
  Tensor tensor(DType::int32, {std::ssize(sites), 4});
  for (std::int64_t i = 0; i < tensor.size(); ++i) tensor.set(i, sites[i / 4][i % 4]);
  return tensor;
}

class Sites : public OnDevice {};

TEST_P(Sites, MergedOnesMatchTheReference) {
  Random random(kind());
  std::vector<Site> inputs = random_sites(random, {});
  for (const Site& site : random_sites(random, {})) inputs.push_back(site);
  if (kind() % 2 == 1) inputs.push_back({7, -kernels::cell_limit, kernels::cell_limit - 1, 0});
  Cells stride{1, 1, 1};
  for (std::int64_t& side : stride) side = kind() % 4 == 0 ? 1 : random.one_of({1, 2, 3, 4, 1000});
  reference::Voxels expected = reference::merge_sites(inputs, stride);
  const auto needed = static_cast<int>(expected.sites.size());
  const int capacity = random.one_of({needed, needed / 2, needed + 300});
  expected.sites.resize(capacity, padding);
  for (int& voxel : expected.of_points) voxel = voxel < capacity ? voxel : -1;

  Tensor sites = as_tensor(inputs);
  Tensor merged(DType::int32, {capacity, 4});
  Tensor voxels(DType::int32, {std::ssize(inputs)});
  Tensor count(DType::int32, {});
  const TensorView given = sites.on(device());
  const VoxelOutputs outputs{merged.on(device()), voxels.on(device()), count.on(device())};
  merge_sites(given, stride, outputs,
              Workspace(device(), merge_sites_workspace_size(given)).execution);
  ASSERT_EQ(contents<Site>(outputs.sites), expected.sites);
  ASSERT_EQ(contents<int>(outputs.voxel_of_point), expected.of_points);
  ASSERT_EQ(contents<int>(outputs.needed)[0], needed);
}

TEST_P(Sites, InterpolatedFeaturesMatchTheReference) {
  Random random(kind());
  PoolCase call = random_case(kind(), kind() % 4, 200);
  const VoxelGrid grid{{0.3, 0.5, 0.25}, {0.1, -0.7, 0}};
  // The cells of a slightly shifted grid, so that some corners are empty. Some rows come twice.
  std::vector<Site> cells = reference::voxelize(call.points.on({}), {grid.size}).sites;
  std::erase_if(cells, [](const Site& site) {
    return std::ranges::min(site) < -1000 || std::ranges::max(site) > 1000;
  });
  for (std::size_t i = 0, rows = cells.size(); i < rows; i += 5)
    cells.push_back(i % 2 == 0 ? cells[i] : padding);
  Tensor sites = as_tensor(cells);
  const auto dtype = static_cast<DType>(kind() % 4);
  const std::int64_t channels = random.one_of({1, 5, 16});
  Tensor features = small_integers(random, dtype, {std::ssize(cells), channels});
  const std::vector<reference::Sum> expected =
      reference::interpolate_voxels(features.on({}), cells, call.points.on({}), grid);

  Tensor out = blank_like(call.points.xyz, dtype, {channels});
  const TensorView given = sites.on(device());
  const Clouds points = call.points.on(device());
  const Workspace workspace(device(), interpolate_voxels_workspace_size(given, points));
  interpolate_voxels(features.on(device()), given, points, grid, out.on(device()),
                     workspace.execution);
  expect_sums(out, expected, DType::float32);
}

TEST_P(Sites, AMapBetweenTwoSetsMatchesTheReference) {
  Random random(kind());
  SparseMapOptions window = random_window(random, false);
  window.shape.reset();
  const std::vector<Site> read = random_sites(random, window);
  const std::vector<Site> written = random_sites(random, window);
  Tensor inputs = as_tensor(read);
  Tensor outputs = as_tensor(written);
  const TensorView given = inputs.on(device());
  window.output_sites = outputs.on(device());
  const Workspace storage(device(), SparseMap::storage_size(given, window));
  const SparseMap map(given, window, storage.execution);
  ASSERT_EQ(contents<Site>(map.sites()), written);

  const std::int64_t taps = window.kernel[0] * window.kernel[1] * window.kernel[2];
  const auto expect_table = [&](const TensorView& table, const std::vector<Site>& sites,
                                int reference::Pair::* own, int reference::Pair::* other) {
    std::vector<int> expected;
    for (int tap = 0; tap < taps; ++tap) {
      for (const Site& site : sites)
        expected.push_back(site[0] < 0 ? kernels::padding_row : kernels::no_row);
    }
    for (const reference::Pair& pair : reference::pairs_between(read, written, window))
      expected[pair.tap * sites.size() + pair.*own] = pair.*other;
    std::vector<int> found = contents<int>(table);
    found.resize(expected.size());  // a GPU's schedule follows
    EXPECT_EQ(found, expected);
  };
  expect_table(map.data().of_outputs, written, &reference::Pair::output, &reference::Pair::input);
  expect_table(map.data().of_inputs, read, &reference::Pair::input, &reference::Pair::output);
}

VICINO_ON_EACH_DEVICE(Sites, 12);

void expect_exact(Tensor& result, const std::vector<reference::Sum>& expected) {
  result.fetch();
  Tensor rounded(result.on({}).dtype, {std::ssize(expected)});
  ASSERT_EQ(result.size(), rounded.size());
  for (std::int64_t i = 0; i < result.size(); ++i) {
    rounded.set(i, static_cast<double>(expected[i].value));
    ASSERT_EQ(result.get(i), rounded.get(i)) << "element " << i;
  }
}

class SparseConv : public OnDevice {};

// On every tile of the planner, and on every instruction set.
TEST_P(SparseConv, ValuesAndWeightGradientsAreExact) {
  Random random(kind());
  const auto dtype = static_cast<DType>(kind() % 3);
  SparseMapOptions window = random_window(random, kind() / 3 % 2 == 0);
  std::vector<Site> read = random_sites(random, window);
  std::vector<Site> written = window.submanifold ? read : reference::window_sites(read, window);
  const std::int64_t needed = std::ssize(written);
  if (!window.submanifold && random.below(3) > 0) {
    window.capacity = random.one_of({needed / 2, needed + 70});
    written.resize(*window.capacity, padding);
  }
  Tensor sites = as_tensor(read);
  const TensorView given = sites.on(device());
  const Workspace storage(device(), SparseMap::storage_size(given, window));
  const SparseMap map(given, window, storage.execution);
  ASSERT_EQ(contents<Site>(map.sites()), written);
  ASSERT_EQ(map.needed() ? contents<int>(*map.needed())[0] : std::ssize(read), needed);

  std::vector<reference::Pair> pairs = reference::pairs_between(read, written, window);
  const SparseConvOptions options{Activation{kind() % 2}, kind() / 6 % 3 == 2};
  ops::PairTables<TensorView> tables{map.data().of_outputs, map.data().of_inputs,
                                     window.submanifold};
  if (options.inverse) {
    for (reference::Pair& pair : pairs) std::swap(pair.input, pair.output);
    std::swap(read, written);
    tables = {tables.read, tables.written, window.submanifold, window.submanifold};
  }
  const std::int64_t taps = window.kernel[0] * window.kernel[1] * window.kernel[2];
  ops::PairTables shapes = tables;  // for the references
  shapes.written.device = shapes.read.device = Device::cpu();
  shapes.written.shape[0] = shapes.read.shape[0] = taps;

  const std::int64_t channels = random.one_of({1, 4, 16, 24, 64, 70, 192});
  const std::int64_t filters = random.one_of({1, 8, 20, 32, 64, 136, 264});
  Tensor features = small_integers(random, dtype, {std::ssize(read), channels});
  Tensor weight = small_integers(random, dtype, {filters, taps, channels});
  Tensor bias = small_integers(random, dtype, {filters});
  Tensor residual = small_integers(random, dtype, {std::ssize(written), filters});
  const auto inputs_on = [&](Device place) {
    SparseConvInputs inputs{features.on(place), weight.on(place)};
    if (kind() % 4 < 3) inputs.bias = bias.on(place);
    if (kind() % 5 < 2) inputs.residual = residual.on(place);
    return inputs;
  };
  const auto blank = [&] { return Tensor(dtype, {std::ssize(written), filters}); };

  const auto call_of = [&](const SparseConvInputs& in, const ops::PairTables<TensorView>& table) {
    return ops::SparseConv(
        {in.features, in.weight, in.bias, in.residual, table, options.activation});
  };

  auto expected = reference::sparse_conv(call_of(inputs_on({}), shapes), pairs);
  for (std::int64_t i = 0; i < std::ssize(expected); ++i) {
    const bool cut = options.activation == Activation::relu && expected[i].value < 0;
    if (cut || written[i / filters][0] < 0) expected[i].value = 0;
  }
  const SparseConvInputs inputs = inputs_on(device());
  Tensor out = blank();
  sparse_conv(inputs, map, out.on(device()), options,
              Workspace(device(), sparse_conv_workspace_size(inputs, map, options)).execution);
  expect_exact(out, expected);
  const ops::SparseConv call = call_of(inputs, tables);
  if (device().is_cuda()) {
    // On two multiprocessors, warps have several groups each.
    Limits limits = limits_of(gpu_as(0));
    limits.multiprocessors = 2;
    for (const kernels::Tile& tile : ops::sparse_tiles(call.layer, limits, true)) {
      SCOPED_TRACE(literal(tile));
      out = blank();
      run_plan(call.plan_as(tile, limits), {{out.on(device()).data}});
      expect_exact(out, expected);
    }
  } else if (!call.is_idle()) {
    for (const cpu::VectorLoops* loops : cpu::supported_loops()) {
      kernels::SparseConvParams params = call.params;
      params.out = (out = blank()).on({}).data;
      cpu::sparse_conv(call.layer, params, *loops->conv);
      expect_exact(out, expected);
    }
  }

  expected = reference::weight_gradient(
      ops::SparseWeightGradient({features.on({}), residual.on({}), shapes}), pairs);
  Tensor slopes(dtype, {filters, taps, channels});
  run_plan(
      prepare(ops::SparseWeightGradient({features.on(device()), residual.on(device()), tables})),
      {{slopes.on(device()).data}});
  expect_exact(slopes, expected);
}

VICINO_ON_EACH_DEVICE(SparseConv, 54);

TEST(Schedule, ItsSizeTellsItsTaps) {
  for (int taps = 1; taps <= 343; ++taps) {
    ASSERT_EQ(kernels::Schedule::taps_in(kernels::Schedule::lines_for(taps)), taps);
  }
}

TEST(Schedule, ItLiesBetweenItsTableAndItsTensorsEnd) {
  std::vector<int> memory(kernels::Schedule::lines_for(343) * 2100);
  for (const int taps : {1, 27, 32, 33, 64, 343}) {
    for (int rows = 0; rows <= 2100; ++rows) {
      const auto schedule = kernels::Schedule::after(memory.data(), rows, taps);
      ASSERT_GE(schedule.inputs(0) - memory.data(), taps * rows);
      ASSERT_LE(schedule.masks((taps + 31) / 32) - memory.data(), schedule.lines_for(taps) * rows);
    }
  }
}

TEST(Schedule, ACellLiesInOnePlaneOfEachAxis) {
  for (int cell = 0; cell < 27; ++cell) {
    ASSERT_EQ(kernels::planes_of(1U << cell),
              64U << cell / 9 | 8U << cell / 3 % 3 | 1U << cell % 3);
  }
}

TEST(SparseTiles, EveryLayerHasOneOnEveryGpu) {
  for (const int arch : {75, 80, 86, 90, 120}) {
    for (const int type : {0, 1, 2}) {
      for (const int channels : {1, 16, 33, 64, 96, 256, 5000}) {
        for (const int filters : {1, 16, 33, 64, 96, 256, 5000}) {
          const kernels::SparseLayer layer{kernels::Type{type}, channels, filters, 27, {}};
          const Limits limits = limits_of(arch);
          ASSERT_FALSE(ops::sparse_tiles(layer, limits, false).empty()) << arch << literal(layer);
          ASSERT_EQ(limits.lacks_room(ops::weight_gradient_tile(layer, limits)), "");
        }
      }
    }
  }
}

}  // namespace
}  // namespace vicino::test
