// A sparse layer's norm against float64, and the whole layer on a GPU against the CPU, which
// test_sparse_layers.py compares with torch.
#include "ops/sparse_block/sparse_block.hpp"

#include "ops/sparse_map/sparse_map.hpp"
#include "support.hpp"

namespace vicino::test {
namespace {

Tensor random_values(Random& random, DType dtype, const std::vector<std::int64_t>& shape,
                     double centre = 0, Tensor::Layout layout = Tensor::Layout::dense) {
  Tensor values(dtype, shape, layout);
  for (std::int64_t i = 0; i < values.size(); ++i) values.set(i, centre + random.uniform());
  return values;
}

// Distinct, with some padding at the start and among the rest.
Tensor random_sites(Random& random, int rows) {
  Tensor sites(DType::int32, {rows, 4});
  for (int row = 0; row < rows; ++row) {
    const int cloud = (rows > 100 && row < 40) || random.below(9) == 0 ? -1 : 0;
    for (int axis = 0; const int cell : {cloud, row / 64, row / 8 % 8, row % 8})
      sites.set(4 * row + axis++, cell);
  }
  return sites;
}

class SparseNorm : public OnDevice {};

TEST_P(SparseNorm, ValuesStatisticsAndGradientsMatchFloat64) {
  using enum Tensor::Layout;
  Random random(kind());
  const auto dtype = static_cast<DType>(kind() % 3);
  const int channels = std::array{16, 5, 136, 1, 264, 40}[kind() % 6];
  const int rows = std::array{1700, 300, 150, 1, 0}[kind() % 5];
  const bool takes_batch = kind() % 4 != 3;
  const double slope = 0.25;
  const double centre = dtype == DType::float32 ? 3000 : 4;
  const auto matrix = [&](double around) {
    return random_values(random, dtype, {rows, channels}, around,
                         kind() % 2 == 0 ? dense : random.one_of({offset, columns_first}));
  };
  Tensor x = matrix(centre), residual = matrix(0), gradient = matrix(0);
  Tensor sites = random_sites(random, rows);
  Tensor gain = random_values(random, DType::float32, {channels});
  Tensor shift = random_values(random, dtype, {channels});
  Tensor mean = random_values(random, DType::float32, {channels}, centre);
  Tensor variance = random_values(random, DType::float32, {channels}, 2);
  Tensor batches(DType::int64, {});
  batches.set(0, 3);

  std::vector<double> next_mean(channels), next_variance(channels);
  for (int c = 0; c < channels; ++c) {
    next_mean[c] = mean.get(c);
    next_variance[c] = variance.get(c);
  }

  const Device place = device();
  const ops::SparseNormArgs<TensorView> args{x.on(place),
                                             sites.on(place),
                                             residual.on(place),
                                             {gain.on(place),
                                              shift.on(place),
                                              mean.on(place),
                                              variance.on(place),
                                              takes_batch,
                                              1e-3,
                                              batches.on(place),
                                              {},
                                              Activation::leaky_relu,
                                              slope}};
  Results forward{ops::SparseNorm(args)};
  Results backward{ops::SparseNormGradient({gradient.on(place), args, forward.views[1], true})};

  std::vector<int> kept;
  for (int row = 0; row < rows; ++row) {
    if (sites.get(4 * row) == 0) kept.push_back(row);
  }
  const auto count = static_cast<double>(kept.size());
  std::vector<double> values(x.size()), of_x(x.size()), of_residual(x.size());
  std::vector<double> of_gain(channels);
  for (int c = 0; c < channels; ++c) {
    const auto average = [&](const auto& term) {
      double sum = 0;
      for (const int row : kept) sum += term(row * channels + c);
      return sum / std::max(count, 1.0);
    };
    const double middle = takes_batch ? average([&](int i) { return x.get(i); }) : mean.get(c);
    const double spread = takes_batch
                              ? average([&](int i) { return std::pow(x.get(i) - middle, 2); })
                              : variance.get(c);
    if (takes_batch && count > 1) {
      next_mean[c] += (middle - next_mean[c]) / 4;
      next_variance[c] += (spread * count / (count - 1) - next_variance[c]) / 4;
    }
    const double inverse = 1 / std::sqrt(spread + 1e-3);
    const auto unit = [&](int i) { return (x.get(i) - middle) * inverse; };
    const auto input = [&](int i) {
      return unit(i) * gain.get(c) + shift.get(c) + residual.get(i);
    };
    // At the kink, rounding decides.
    const auto steepness = [&](int i) {
      return (std::abs(input(i)) < 1e-3 ? forward.tensors[0].get(i) : input(i)) > 0 ? 1 : slope;
    };
    const auto g = [&](int i) { return gradient.get(i) * steepness(i); };
    const double level = average(g);
    const double tilt = average([&](int i) { return g(i) * unit(i); });
    of_gain[c] = tilt * count;
    for (const int row : kept) {
      const int i = row * channels + c;
      values[i] = input(i) * steepness(i);
      of_residual[i] = g(i);
      of_x[i] = (g(i) - (takes_batch ? level + tilt * unit(i) : 0)) * inverse * gain.get(c);
    }
  }

  const auto expect_near = [](Tensor& found, const std::vector<double>& expected, double share) {
    found.fetch();
    ASSERT_EQ(found.size(), std::ssize(expected));
    for (int i = 0; i < found.size(); ++i)
      ASSERT_NEAR(found.get(i), expected[i], share * (1 + std::abs(expected[i]))) << i;
  };
  // A float32 mean is only so near to the true one.
  const double rounding = ulp_of(dtype) + 2 * centre * ulp_of(DType::float32);
  expect_near(forward.tensors[0], values, rounding);
  expect_near(backward.tensors[0], of_gain, 1e-4 + centre * 1e-7 * std::sqrt(count));
  expect_near(backward.tensors[2], of_residual, rounding);
  expect_near(backward.tensors[3], of_x, rounding);
  expect_near(mean, next_mean, 2e-7);
  expect_near(variance, next_variance, 5e-7);
  expect_near(batches, {takes_batch ? 4.0 : 3.0}, 0);
}

VICINO_ON_EACH_DEVICE(SparseNorm, 15);

class SparseBlock : public OnDevice {};

TEST_P(SparseBlock, AllItsResultsAreTheCpus) {
  const auto dtype = static_cast<DType>(kind() % 3);
  const bool has_norm = kind() % 4 != 1;
  const bool autocast = kind() % 6 < 3;
  const int channels = std::array{12, 32, 70}[kind() / 2 % 3];
  const int filters = std::array{20, 64, 3}[kind() / 2 % 3];
  const auto results_on = [&](Device place) {
    Random random(kind());
    Tensor sites = random_sites(random, 200);
    SparseMapOptions window{.kernel = {3, 1, 3}, .submanifold = kind() % 5 % 2 == 0};
    if (!window.submanifold) window = {.kernel = {2, 2, 2}, .stride = {2, 2, 2}, .capacity = 70};
    const TensorView given = sites.on(place);
    const Workspace storage(place, SparseMap::storage_size(given, window));
    const SparseMap map(given, window, storage.execution);
    const std::int64_t rows = map.sites().shape[0];
    const DType of_weights = autocast ? DType::float32 : dtype;
    const auto [k0, k1, k2] = window.kernel;
    Tensor features = random_values(random, dtype, {200, channels});
    Tensor weight = random_values(random, of_weights, {filters, k0, k1, k2, channels});
    Tensor bias = random_values(random, of_weights, {filters});
    Tensor gain = random_values(random, DType::float32, {filters});
    Tensor residual = random_values(random, dtype, {rows, filters});
    Tensor gradient = random_values(random, dtype, {rows, filters});
    ops::SparseBlockInputs<TensorView> inputs{
        features.on(place),
        weight.on(place),
        bias.on(place),
        residual.on(place),
        {map.data().of_outputs, map.data().of_inputs, window.submanifold},
        {},
        autocast};
    if (has_norm)
      inputs.norm = {.gain = gain.on(place), .takes_batch = true, .activation = Activation::gelu};
    Results forward{ops::SparseBlock({inputs, true})};
    ops::SparseBlockGradientArgs<TensorView> args{
        .gradient = gradient.on(place), .inputs = inputs, .of_bias = true, .of_residual = true};
    if (has_norm) {
      args.statistics = forward.views[1];
      args.sums = forward.views[2];
    }
    // A GPU's second call takes the first one's lists of pairs.
    const Results first{ops::SparseBlockGradient(args)};
    if (place.is_cuda()) args.lists = first.views.at(6);
    Results all{ops::SparseBlockGradient(args)};
    Results in_place{ops::SparseBlock({inputs, false})};
    for (Results* more : {&forward, &in_place})
      std::ranges::move(more->tensors, std::back_inserter(all.tensors));
    return std::move(all.tensors);
  };
  const std::vector<Tensor> expected = results_on(Device::cpu());
  const std::vector<Tensor> found = results_on(device());
  for (std::size_t n = 0; n < expected.size(); ++n) {
    double largest = 0;
    for (int i = 0; i < expected[n].size(); ++i)
      largest = std::max(largest, std::abs(expected[n].get(i)));
    for (int i = 0; i < expected[n].size(); ++i) {
      ASSERT_NEAR(found[n].get(i), expected[n].get(i), (2 * ulp_of(dtype) + 1e-5) * largest)
          << "result " << n << ", element " << i;
    }
  }
}

VICINO_ON_GPU(SparseBlock, 12);

}  // namespace
}  // namespace vicino::test
