// Attention and its gradients against their definitions in float64, and curve_order's properties.
#include "ops/attention/attention.hpp"

#include <cmath>
#include <numeric>

#include "compile.hpp"
#include "ops/curve_order/curve_order.hpp"
#include "support.hpp"
#include "vicino/attention.hpp"

namespace vicino::test {
namespace {

using Layout = Tensor::Layout;
using Shape = std::vector<std::int64_t>;
using Values = std::vector<double>;

Tensor noise(Random& random, DType dtype, const Shape& shape, Layout layout = Layout::dense) {
  Tensor values(dtype, shape, layout);
  for (std::int64_t i = 0; i < values.size(); ++i) values.set(i, random.uniform());
  return values;
}

Tensor list_of(const std::vector<int>& entries, DType dtype) {
  Tensor list(dtype, {std::ssize(entries)});
  for (int i = 0; i < std::ssize(entries); ++i) list.set(i, entries[i]);
  return list;
}

Values values_of(const Tensor& tensor) {
  Values values(tensor.size());
  for (int i = 0; i < std::ssize(values); ++i) values[i] = tensor.get(i);
  return values;
}

double dot(const double* a, const double* b, int count) {
  return std::inner_product(a, a + count, b, 0.0);
}

void add_multiple(double* to, double factor, const double* from, int count) {
  for (int i = 0; i < count; ++i) to[i] += factor * from[i];
}

// Zeros if every score is minus infinity.
Values softmax(Values scores) {
  const double largest = std::max(std::ranges::max(scores), -1e300);
  double total = 0;
  for (double& score : scores) total += score = std::exp(score - largest);
  for (double& score : scores) score /= std::max(total, 1.0);
  return scores;
}

// Within `relative` of the largest expected value.
void expect_close(Tensor& result, const Values& expected, double relative) {
  result.fetch();
  double size = 1e-3;
  for (const double value : expected) size = std::max(size, std::abs(value));
  for (int i = 0; i < std::ssize(expected); ++i)
    ASSERT_NEAR(result.get(i), expected[i], relative * size) << "element " << i;
}

struct RunCase {
  int rows, heads, width;
  double scale;
  std::vector<int> offsets, order;

  // The values, and the gradient of qkv.
  std::pair<Values, Values> by_definition(const Values& qkv, const Values& of_values) const {
    Values values(of_values.size());
    Values of_qkv(qkv.size());
    std::vector<bool> seen(rows);
    for (int run = 0; run + 1 < std::ssize(offsets); ++run) {
      const std::span members(order.data() + offsets[run], order.data() + offsets[run + 1]);
      for (const int row : members) {
        if (seen[row]) continue;
        seen[row] = true;
        for (int head = 0; head < heads; ++head) {
          const auto at = [&](int of_row, int part) {
            return ((of_row * 3 + part) * heads + head) * width;
          };
          const double* slope = &of_values[(row * heads + head) * width];
          double* result = &values[(row * heads + head) * width];
          Values weights;
          for (const int key : members)
            weights.push_back(scale * dot(&qkv[at(row, 0)], &qkv[at(key, 1)], width));
          weights = softmax(weights);
          for (int j = 0; const int key : members)
            add_multiple(result, weights[j++], &qkv[at(key, 2)], width);
          for (int j = 0; const int key : members) {
            const double weight = weights[j++];
            const double of_score =
                scale * weight * (dot(slope, &qkv[at(key, 2)], width) - dot(slope, result, width));
            add_multiple(&of_qkv[at(row, 0)], of_score, &qkv[at(key, 1)], width);
            add_multiple(&of_qkv[at(key, 1)], of_score, &qkv[at(row, 0)], width);
            add_multiple(&of_qkv[at(key, 2)], weight, slope, width);
          }
        }
      }
    }
    return {values, of_qkv};
  }
};

// Odd kinds have an order, with repeated rows and missing ones. Some have scores of several
// hundred.
RunCase random_runs(Random& random, int kind) {
  RunCase runs{.rows = 0,
               .heads = 1 + random.below(3),
               .width = std::array{16, 16, 32, 18, 128, 1, 40, 64}[kind % 8],
               .scale = 0,
               .offsets = {random.one_of({0, 0, 5})},
               .order = {}};
  runs.scale = std::array{1.0, 150.0, -4.0, 12.0, 40.0}[kind % 5] / std::sqrt(runs.width);
  for (const int length : {random.below(40), runs.width <= 40 ? 257 + random.below(60) : 70, 0, 1,
                           random.one_of({32, 128})})
    runs.offsets.push_back(runs.offsets.back() + length);
  for (int i = kind % 3 == 0 ? 40 : 0; i > 0; --i)
    runs.offsets.push_back(runs.offsets.back() + random.below(4));
  runs.order.resize(runs.offsets.back() + random.one_of({0, 140}));
  runs.rows = static_cast<int>(runs.order.size());
  std::iota(runs.order.begin(), runs.order.end(), 0);
  if (kind % 2 == 0) return runs;
  runs.rows += random.one_of({-90, 30});
  for (int& row : runs.order) row = random.below(runs.rows);
  return runs;
}

class Attention : public OnDevice {};

TEST_P(Attention, ValuesAndGradientsMatchFloat64) {
  Random random(kind());
  const auto dtype = static_cast<DType>(kind() % 3);
  const RunCase runs = random_runs(random, kind());
  const Layout layout =
      kind() % 7 == 6 ? random.one_of({Layout::offset, Layout::columns_first}) : Layout::dense;
  Tensor qkv = noise(random, dtype, {runs.rows, 3, runs.heads, runs.width}, layout);
  Tensor of_values = noise(random, dtype, {runs.rows, runs.heads, runs.width}, layout);
  Tensor offsets = list_of(runs.offsets, random.one_of({DType::int32, DType::int64}));
  Tensor order = list_of(runs.order, random.one_of({DType::int32, DType::int64}));
  AttentionInputs inputs{
      .qkv = qkv.on(device()), .offsets = offsets.on(device()), .scale = runs.scale};
  if (kind() % 2 == 1) inputs.order = order.on(device());
  const auto [expected, expected_gradient] =
      runs.by_definition(values_of(qkv), values_of(of_values));

  // Weights are rounded to the type. In float32, a score's own rounding is what counts.
  const double step =
      std::max(ulp_of(dtype), 2e-6 * std::max(1.0, std::abs(runs.scale) * std::sqrt(runs.width)));
  Tensor values(dtype, {runs.rows, runs.heads, runs.width});
  Tensor log_sums(DType::float32, {runs.heads, order.size()});
  const AttentionOutputs outputs{values.on(device()), log_sums.on(device())};
  attention(inputs, outputs, Workspace(device(), attention_workspace_size(inputs)).execution);
  Tensor of_qkv(dtype, {runs.rows, 3, runs.heads, runs.width});
  const TensorView slopes = of_values.on(device());
  attention_gradient(
      inputs, outputs, slopes, of_qkv.on(device()),
      Workspace(device(), attention_gradient_workspace_size(inputs, slopes)).execution);
  expect_close(values, expected, step);
  expect_close(of_qkv, expected_gradient, 4 * step);

  if (device().is_cuda()) return;
  const ops::Attention call({inputs.qkv, inputs.offsets, inputs.order, inputs.scale});
  for (const cpu::VectorLoops* loops : cpu::supported_loops()) {
    Tensor again(dtype, {runs.rows, runs.heads, runs.width});
    cpu::attention(call.problem, call.problem.writing_to({{again.on(device()).data}}),
                   *loops->conv);
    expect_close(again, expected, step);
  }
}

VICINO_ON_EACH_DEVICE(Attention, 16);

class AttentionValues : public OnDevice {};

// Whichever lane and unit takes its exponential.
TEST_P(AttentionValues, ANanKeyReachesEveryQueryOfItsRun) {
  Random random(1);
  constexpr std::int64_t rows = 256;
  Tensor qkv = noise(random, DType::float16, {2 * rows, 3, 1, 16});
  qkv.set((200 * 3 + 1) * 16, NAN);
  Tensor offsets = list_of({0, rows, 2 * rows}, DType::int32);
  const Results results{ops::Attention({qkv.on(device()), offsets.on(device())})};
  for (int i = 0; i < 2 * rows * 16; ++i)
    ASSERT_EQ(std::isnan(results.tensors[0].get(i)), i < rows * 16) << i;
}

TEST_P(AttentionValues, BadOffsetsAndOrdersAreRefused) {
  Random random(1);
  Tensor qkv = noise(random, DType::float16, {4, 3, 1, 16});
  const auto is_refused = [&](const std::string& text, const std::vector<int>& starts,
                              const std::vector<int>& rows) {
    Tensor offsets = list_of(starts, DType::int32);
    Tensor order = list_of(rows, DType::int32);
    return fails_with(Error::Kind::value, text, [&] {
      const Results results{
          ops::Attention({qkv.on(device()), offsets.on(device()), order.on(device())})};
      synchronize(device());
    });
  };
  EXPECT_TRUE(is_refused("offsets[2]", {0, 3, 2}, {0, 1, 2}));
  EXPECT_TRUE(is_refused("offsets[1]", {0, 1000}, {0, 1, 2}));
  EXPECT_TRUE(is_refused("offsets[0]", {-1, 2}, {0, 1, 2}));
  EXPECT_TRUE(is_refused("order holds 4", {0, 3}, {0, 4, 2}));
  EXPECT_TRUE(is_refused("order holds -1", {0, 3}, {0, -1, 2}));
}

VICINO_ON_EACH_DEVICE(AttentionValues, 1);

class DenseAttention : public OnDevice {};

TEST_P(DenseAttention, MatchesFloat64) {
  Random random(kind());
  const auto dtype = static_cast<DType>(kind() % 3);
  const std::int64_t width = std::array{64, 32, 5, 80}[kind() % 4];
  const std::int64_t queries = random.one_of({1, 49, 70});
  const std::int64_t keys = random.one_of({49, 197});
  const auto any_layout = [&] {
    return random.one_of({Layout::dense, Layout::dense, Layout::columns_first, Layout::reversed});
  };
  Tensor q = noise(random, dtype, {2, 1, 3, queries, width}, any_layout());
  Tensor k = noise(random, dtype, {2, 1, 3, keys, width}, any_layout());
  Tensor v = noise(random, dtype, {2, 1, 3, keys, width}, any_layout());
  Tensor mask = noise(random, kind() < 4 ? dtype : DType::float32, {1, 1, 3, queries, keys});
  for (int i = 0; i < mask.size(); ++i) {
    if (i < keys || (i / keys % 2 == 0 && i % keys < 40)) mask.set(i, -INFINITY);
  }
  Tensor out(dtype, {2, 1, 3, queries, width}, any_layout());
  ops::DenseAttentionArgs<TensorView> args{q.on(device()), k.on(device()),    v.on(device()), {},
                                           0.75,           {out.on(device())}};
  if (kind() % 2 == 1) {
    args.mask = mask.on(device());
    args.mask->shape[0] = 2;
    args.mask->strides[0] = 0;
  }
  run_plan(prepare(ops::DenseAttention(args)), {{args.out->data}});

  const auto [all_q, all_k, all_v] = std::array{values_of(q), values_of(k), values_of(v)};
  Values expected(all_q.size());
  for (std::int64_t row = 0; row < 6 * queries; ++row) {
    const std::int64_t first = row / queries * keys;
    Values weights(keys);
    for (int j = 0; j < keys; ++j) {
      weights[j] = 0.75 * dot(&all_q[row * width], &all_k[(first + j) * width], width) +
                   (args.mask ? mask.get(row % (3 * queries) * keys + j) : 0);
    }
    weights = softmax(weights);
    for (int j = 0; j < keys; ++j)
      add_multiple(&expected[row * width], weights[j], &all_v[(first + j) * width], width);
  }
  expect_close(out, expected, std::max(ulp_of(dtype), 4e-6));
}

VICINO_ON_EACH_DEVICE(DenseAttention, 8);

class CurveOrder : public OnDevice {
 protected:
  using Site = std::array<int, 4>;

  static std::vector<int> order_of(const std::vector<Site>& sites, Curve curve) {
    Tensor rows(DType::int32, {std::ssize(sites), 4});
    for (int i = 0; i < rows.size(); ++i) rows.set(i, sites[i / 4][i % 4]);
    Tensor order(DType::int32, {std::ssize(sites)});
    const TensorView view = rows.on(device());
    curve_order(view, curve, order.on(device()),
                Workspace(device(), curve_order_workspace_size(view)).execution);
    synchronize(device());
    order.fetch();
    const Values values = values_of(order);
    return {values.begin(), values.end()};
  }
};

// With ties and padding, in one tile and in two passes of merges.
TEST_P(CurveOrder, IsAStableSortByCloudAndMortonCode) {
  Random random(kind());
  std::vector<Site> sites(kind() == 0 ? 700 : 13000);
  for (Site& site : sites)
    site = {random.one_of({-1, 0, 2, 65534}), random.below(9), random.one_of({0, 7, 65535}),
            random.below(300)};
  const auto key = [&](int row) {
    const auto [cloud, j, i, k] = sites[row];
    std::uint64_t code = cloud;
    for (int bit = 15; bit >= 0; --bit)
      code = code << 3 | (i >> bit & 1) << 2 | (j >> bit & 1) << 1 | (k >> bit & 1);
    return cloud < 0 ? ~0ULL : code;
  };
  std::vector<int> expected(sites.size());
  std::iota(expected.begin(), expected.end(), 0);
  std::ranges::stable_sort(expected, {}, key);
  EXPECT_EQ(order_of(sites, Curve::z_transposed), expected);
}

TEST_P(CurveOrder, HilbertsStepsAreToNeighbours) {
  const int side = kind() == 0 ? 4 : 16;
  std::vector<Site> sites(side * side * side);
  for (int i = 0; i < std::ssize(sites); ++i)
    sites[i] = {0, i / side / side, i / side % side, i % side};
  const std::vector<int> order = order_of(sites, Curve::hilbert);
  for (int i = 1; i < std::ssize(order); ++i) {
    int distance = 0;
    for (int axis = 1; axis < 4; ++axis)
      distance += std::abs(sites.at(order[i])[axis] - sites.at(order[i - 1])[axis]);
    ASSERT_EQ(distance, 1) << i;
  }
  for (const Site& bad : {Site{0, -1, 0, 0}, {0, 0, 0, 65536}, {65535, 0, 0, 0}, {-2, 0, 0, 0}})
    EXPECT_TRUE(
        fails_with(Error::Kind::value, "sites[1]", [&] { order_of({{}, bad}, Curve::hilbert); }));
}

VICINO_ON_EACH_DEVICE(CurveOrder, 2);

TEST_P(Compile, Attention) {
  const auto [arch, dtype] = GetParam();
  if (dtype == DType::float64) return;
  const Limits limits = limits_of(arch);
  const TensorView list = described({9}, DType::int32);
  const ops::AttentionArgs<TensorView> args{described({9, 3, 2, 18}, dtype), list, list};
  const TensorView values = described({9, 2, 18}, dtype);
  expect_compiles(ops::Attention(args).plan(limits));
  expect_compiles(ops::AttentionGradient({args, values, described({2, 9}), values}).plan(limits));
  expect_compiles(ops::CurveOrder({described({9, 4}, DType::int32)}).plan(limits));
}

}  // namespace
}  // namespace vicino::test
