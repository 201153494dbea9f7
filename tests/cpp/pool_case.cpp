#include "pool_case.hpp"

#include <algorithm>
#include <array>
#include <cmath>

namespace vicino::test {
namespace {

using Layout = Tensor::Layout;

enum class Form { single, full, padded, packed };

// Lattices give duplicates, and distances that equal the radius. Clumps give very uneven balls.
// Decades are dense at the centre, and a third of their points are exactly there.
enum class Pattern { uniform, lattice, clumps, decades };

struct Scene {
  Form form;
  Pattern pattern;
  int clouds;
  double scale;
  double centre;
  int axes;
};

void fill_coordinates(Tensor& xyz, const Scene& scene, Random& random) {
  for (std::int64_t i = 0; i < xyz.size(); i += scene.axes) {
    double spread = scene.pattern == Pattern::clumps && random.below(3) > 0 ? 0.05 : 1;
    if (scene.pattern == Pattern::decades) {
      spread = random.below(3) == 0 ? 0 : std::pow(10, 3 * random.uniform());
    }
    for (int axis = 0; axis < scene.axes; ++axis) {
      double value = random.uniform() * spread;
      if (scene.pattern == Pattern::lattice) value = std::round(value * 4) / 4;
      xyz.set(i + axis, scene.centre + value * scene.scale);
    }
    if (random.below(30) == 0) {
      xyz.set(i + random.below(scene.axes),
              random.one_of<double>({NAN, INFINITY, -INFINITY, 1e30, -3e38}));
    }
  }
}

PoolCase::Side random_side(DType dtype, Layout layout, int size, const Scene& scene,
                           Random& random) {
  std::vector<std::int64_t> shape{scene.clouds, size, scene.axes};
  if (scene.form == Form::single || scene.form == Form::packed) shape.erase(shape.begin());
  PoolCase::Side side{Tensor(dtype, shape, layout), std::nullopt, scene.form == Form::packed};
  fill_coordinates(side.xyz, scene, random);
  if (scene.form < Form::padded) return side;

  std::vector<int> entries(scene.clouds + (side.packed ? 1 : 0));
  for (int& entry : entries) entry = random.one_of({0, size, random.below(size + 1), size / 2});
  if (side.packed) {
    std::sort(entries.begin(), entries.end());
    entries.front() = 0;
    entries.back() = size;
  }
  side.table.emplace(random.one_of({DType::int32, DType::int64}), std::vector{std::ssize(entries)});
  for (int i = 0; i < std::ssize(entries); ++i) side.table->set(i, entries[i]);
  return side;
}

void fill_features(Tensor& features, Random& random) {
  const double shift = random.one_of({0, 0, -1, 1});
  const int rarity = random.one_of({2000, 2000, 3});
  for (std::int64_t i = 0; i < features.size(); ++i) {
    double value = (random.uniform() + shift) / 2;
    if (random.below(rarity) == 0) value = random.one_of({0.0, -0.0});
    if (random.below(4000) == 0) value = random.one_of<double>({NAN, -NAN, INFINITY, -INFINITY});
    features.set(i, value);
  }
}

}  // namespace

Clouds PoolCase::Side::on(Device device) {
  if (!table) return xyz.on(device);
  return packed ? Clouds::packed(xyz.on(device), table->on(device))
                : Clouds::padded(xyz.on(device), table->on(device));
}

Tensor blank_like(Tensor& rows, DType dtype, std::initializer_list<std::int64_t> last) {
  const TensorView view = rows.on(Device::cpu());
  std::vector<std::int64_t> shape(view.shape.begin(), view.shape.begin() + view.rank - 1);
  shape.insert(shape.end(), last);
  return {dtype, shape};
}

Tensor random_like(const TensorView& layout, int seed) {
  Tensor tensor(layout.dtype, {layout.shape.begin(), layout.shape.begin() + layout.rank});
  Random random(seed);
  for (std::int64_t i = 0; i < tensor.size(); ++i) tensor.set(i, random.uniform());
  return tensor;
}

void expect_same_bits(Tensor& result, const Tensor& expected) {
  result.fetch();
  ASSERT_EQ(result.size(), expected.size());
  for (std::int64_t i = 0; i < expected.size(); ++i) {
    ASSERT_EQ(result.bits(i), expected.bits(i))
        << result.get(i) << " for " << expected.get(i) << " at element " << i;
  }
}

void expect_sums(Tensor& result, const std::vector<reference::Sum>& expected, DType precision) {
  result.fetch();
  ASSERT_EQ(result.size(), std::ssize(expected));
  const double stored_ulp = ulp_of(result.on(Device::cpu()).dtype);
  const double sum_ulp = std::min(std::max(stored_ulp, ulp_of(precision)), 0x1p-23);
  for (std::int64_t i = 0; i < result.size(); ++i) {
    const auto want = static_cast<double>(expected[i].value);
    const double got = result.get(i);
    if (std::isfinite(want)) {
      const double spacing = stored_ulp * std::max(std::abs(want), 0x1p-14);
      ASSERT_NEAR(got, want, 16 * sum_ulp * expected[i].magnitude + spacing) << "element " << i;
    } else {
      ASSERT_FALSE(std::isfinite(got)) << "element " << i;
    }
  }
}

ops::Pooling<TensorView> PoolCase::pooling_on(Device device) {
  return ops::pooling_of(points.on(device), queries.on(device), radius, options);
}

ops::BallPool PoolCase::on(Device device, bool with_winners) {
  return ops::BallPool({pooling_on(device), features.on(device), true, with_winners});
}

PoolCase::Result PoolCase::blank_result() {
  const TensorView rows = features.on(Device::cpu());
  return {blank_like(queries.xyz, rows.dtype, {rows.shape[rows.rank - 1]}),
          blank_like(queries.xyz, DType::int32, {})};
}

void PoolCase::expect_right(Result& result) {
  result.values.fetch();
  result.counts.fetch();
  const Device cpu = Device::cpu();
  if (!reference) {
    reference = blank_result();
    reference::ball_pool(on(cpu).problem(reference->on(cpu)));
  }
  const Result& expected = *reference;
  for (std::int64_t i = 0; i < expected.counts.size(); ++i) {
    ASSERT_EQ(result.counts.get(i), expected.counts.get(i)) << "count of query " << i;
  }

  const double stored_ulp = ulp_of(features.on(cpu).dtype);
  const double sum_ulp = std::min(stored_ulp, 0x1p-23);
  for (std::int64_t i = 0; i < expected.values.size(); ++i) {
    const double want = expected.values.get(i);
    const double got = result.values.get(i);
    const std::int64_t query = i / (expected.values.size() / expected.counts.size());
    if (options.reduce == Reduce::max || options.reduce == Reduce::min) {
      ASSERT_EQ(result.values.bits(i), expected.values.bits(i))
          << got << " for " << want << " at element " << i << ", query " << query;
    } else if (!std::isfinite(want)) {
      ASSERT_TRUE(got == want || (std::isnan(got) && std::isnan(want))) << "element " << i;
    } else {
      // Features are at most 1 in size. Small float16 values are spaced 2^-24 apart.
      const double terms = options.reduce == Reduce::sum ? expected.counts.get(query) : 1;
      const double spacing = std::max(stored_ulp * std::abs(want), stored_ulp * 0x1p-14);
      ASSERT_NEAR(got, want, 16 * sum_ulp * terms + spacing) << "element " << i;
    }
  }
}

PoolCase random_case(int kind, int trial, std::optional<int> points, int axes) {
  Random fixed(kind);
  const auto any_layout = [&] {
    return fixed.one_of({Layout::dense, Layout::dense, Layout::dense, Layout::padded_rows,
                         Layout::offset, Layout::columns_first, Layout::reversed});
  };
  const auto any_coordinates = [&](DType usual) {
    return fixed.one_of(
        {usual, usual, usual, usual, usual, DType::float64, DType::float16, DType::bfloat16});
  };
  const DType point_type = any_coordinates(DType::float32);
  const DType query_type = any_coordinates(point_type);
  const std::array layouts{any_layout(), any_layout(), any_layout()};
  const int channels = std::array{1, 3, 32, 33, 64, 100, 128, 6, 264, 1025, 16}[kind % 11];
  PoolOptions options{.reduce = static_cast<Reduce>(kind / 4 % 4)};
  if (kind % 3 == 1) options.max_neighbors = fixed.one_of({1, 7, 32, 128, 129, 300});

  Random random(1000 * kind + trial + 1'000'000);
  const Scene scene{.form = static_cast<Form>(trial % 4),
                    .pattern = trial % 5 == 4 ? Pattern::decades : static_cast<Pattern>(trial % 3),
                    .clouds = random.one_of({1, 2, 5}),
                    .scale = random.one_of({1.0, 1.0, 1.0, 64.0, 0x1p-70}),
                    .centre = random.one_of({0.0, 0.0, 0.0, -1000.0, 5e5}),
                    .axes = axes};
  const int most = channels > 200 || axes > 30 ? 400 : 2500;
  const int size = random.one_of({most, most, 600, 1 + random.below(most), random.below(40)});
  const int queries = random.one_of({300, 1 + random.below(60), 1 + random.below(300)});
  options.closed = random.below(3) > 0;

  PoolCase result{
      random_side(point_type, layouts[0], points.value_or(size), scene, random),
      random_side(query_type, layouts[1], queries, scene, random), Tensor(DType::float32, {0}),
      scene.scale * random.one_of({0.0, 0.06, 0.25, 0.25, 0.5, 0.5, 1.25, 1e25}), options};
  const TensorView xyz = result.points.xyz.on(Device::cpu());
  std::vector<std::int64_t> shape(xyz.shape.begin(), xyz.shape.begin() + xyz.rank);
  shape.back() = channels;
  result.features = Tensor(static_cast<DType>(kind % 4), shape, layouts[2]);
  fill_features(result.features, random);
  return result;
}

PoolCase other_dimension(int kind, int trial) {
  const int axes = std::array{2, 4, 33, 1, 7, 100}[kind % 6];
  PoolCase call = random_case(kind, trial, {}, axes);
  call.radius *= axes > 3 ? std::sqrt(axes) : 0.3;
  return call;
}

PoolCase wild_case(int trial) {
  PoolCase call = random_case(2, 2 * trial + 2 - trial % 2);
  call.radius = 0.5;
  for (Tensor* table : {&call.points.table.value(), &call.queries.table.value()}) {
    for (int i = 0; i < table->size(); ++i) {
      table->set(i, std::array{2e9, 17.0, -5.0, 3.0, 200.0, -2e9, 0.0}[(i + trial) % 7]);
    }
  }
  return call;
}

}  // namespace vicino::test
