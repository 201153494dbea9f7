// Attention and its gradients against their definitions in float64, and the orders, patches and
// pooling of point transformers.
#include "ops/attention/attention.hpp"

#include <cmath>
#include <deque>
#include <map>
#include <numeric>

#include "compile.hpp"
#include "ops/cloud_sites/cloud_sites.hpp"
#include "ops/curve_order/curve_order.hpp"
#include "ops/curve_pool/curve_pool.hpp"
#include "ops/narrow_block/narrow_block.hpp"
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

class Levels : public OnDevice {
 protected:
  static std::vector<int> integers(const Tensor& tensor) {
    const Values values = values_of(tensor);
    return {values.begin(), values.end()};
  }

  // More clouds than a block has threads, of which some are empty and most are small.
  static std::vector<int> random_bounds(Random& random, int least) {
    std::vector<int> bounds{0, 0, 70};
    while (bounds.size() < 270)
      bounds.push_back(bounds.back() + random.one_of({0, 0, 0, least, least + 2, 8, 11}));
    return bounds;
  }
};

// The last rows are in no cloud, as an engine's padding is. Kind 1 shrinks the patches.
TEST_P(Levels, PatchesAreRunsOfWhichTheLastOverlaps) {
  Random random(kind());
  const std::vector<int> bounds = random_bounds(random, 3);
  const int size = kind() == 1 ? 3 : 8;
  RunCase runs{bounds.back() + 5, 1, 16, 0.25, {0}, {}};
  std::vector<int> order(runs.rows);
  for (int i = 0; i < runs.rows; ++i) order[i] = runs.rows - 1 - i;
  for (int cloud = 0; cloud + 1 < std::ssize(bounds); ++cloud) {
    for (int first = bounds[cloud]; first < bounds[cloud + 1]; first += size) {
      const int end = std::min(first + size, bounds[cloud + 1]);
      runs.order.insert(runs.order.end(), &order[std::max(end - size, bounds[cloud])], &order[end]);
      runs.offsets.push_back(static_cast<int>(runs.order.size()));
    }
  }
  Tensor qkv = noise(random, DType::float16, {runs.rows, 3, 1, 16});
  Tensor of_values = noise(random, DType::float16, {runs.rows, 1, 16});
  Tensor offsets = list_of(bounds, DType::int64);
  Tensor rows = list_of(order, DType::int32);
  const ops::AttentionArgs<TensorView> args{
      qkv.on(device()), offsets.on(device()), rows.on(device()), runs.scale, 8, kind() == 1};
  const auto [values, of_qkv] = runs.by_definition(values_of(qkv), values_of(of_values));
  Results forward{ops::Attention(args)};
  expect_close(forward.tensors[0], values, 2e-3);
  if (kind() == 1) return;
  Results backward{
      ops::AttentionGradient({args, forward.views[0], forward.views[1], of_values.on(device())})};
  expect_close(backward.tensors[0], of_qkv, 4e-3);
}

// Kind 0 counts its coarse sites, kind 1 has too much room for them, and kind 2 too little.
TEST_P(Levels, PoolingKeepsEachCurvesOrder) {
  Random random(kind());
  const std::vector<int> bounds = random_bounds(random, 1);
  const int rows = bounds.back() + 300;
  Tensor cells(DType::int64, {rows, 3}, Layout::columns_first);
  for (int i = 0; i < cells.size(); ++i) cells.set(i, random.below(6));
  Tensor offsets = list_of(bounds, DType::int32);
  Tensor true_rows(DType::int32, {});
  true_rows.set(0, bounds.back());
  const Results fine{
      ops::CloudSites({cells.on(device()), offsets.on(device()), {true_rows.on(device())}})};

  const std::vector<int> sites = integers(fine.tensors[0]);
  const auto cell_of = [&](int row) {
    const int* site = &sites[4 * row];
    return std::array{site[0], site[1] / 2, site[2] / 2, site[3] / 2};
  };
  for (int row = 0; row < rows; ++row) {
    const auto cloud = std::ranges::upper_bound(bounds, row) - bounds.begin() - 1;
    ASSERT_EQ(sites[4 * row], row < bounds.back() ? cloud : -1);
    ASSERT_EQ(sites[4 * row + 2], row < bounds.back() ? cells.get(3 * row + 1) : -1);
  }
  const std::array curves{Results{ops::CurveOrder({fine.views[0], true})},
                          Results{ops::CurveOrder({fine.views[0], false, true})}};
  std::map<std::array<int, 4>, int> numbers;
  for (const int row : integers(curves[0].tensors[0])) {
    if (row < bounds.back()) numbers.emplace(cell_of(row), numbers.size());
  }
  const int needed = static_cast<int>(numbers.size());
  const int count = needed + std::array{0, 1500, -100}.at(kind());
  const Results pooled{ops::CurvePool({fine.views[0], curves[0].views[0], std::ssize(bounds) - 1, 2,
                                       kind() == 0 ? std::nullopt : std::optional(count)})};

  std::vector<int> coarse(4 * count, -1);
  std::vector<int> coarse_bounds(bounds.size());
  for (const auto& [cell, number] : numbers) {
    if (number >= count) continue;
    std::ranges::copy(cell, &coarse[4 * number]);
    for (int cloud = cell[0] + 1; cloud < std::ssize(bounds); ++cloud) ++coarse_bounds[cloud];
  }
  std::vector<int> parents(rows, -1);
  for (int row = 0; row < bounds.back(); ++row)
    parents[row] = numbers[cell_of(row)] < count ? numbers[cell_of(row)] : -1;
  EXPECT_EQ(integers(pooled.tensors[0]), coarse);
  EXPECT_EQ(pooled.tensors[1].get(0), needed);
  EXPECT_EQ(integers(pooled.tensors[2]), parents);
  EXPECT_EQ(integers(pooled.tensors[3]), coarse_bounds);

  Tensor orders(DType::int32, {rows, 2});
  for (int i = 0; i < orders.size(); ++i) orders.set(i, curves.at(i % 2).tensors[0].get(i / 2));
  const Results kept{ops::PoolOrders({orders.on(device()), pooled.views[2], count})};
  const Results sorted{ops::CurveOrder({pooled.views[0], false, true})};
  for (int i = 0; i < count; ++i) {
    ASSERT_EQ(kept.tensors[0].get(2 * i), i);
    ASSERT_EQ(kept.tensors[0].get(2 * i + 1), sorted.tensors[0].get(i));
  }
}

VICINO_ON_EACH_DEVICE(Levels, 3);

// The CPU runs these layer by layer. Kind 2 has misaligned inputs, and no vectors.
class NarrowBlock : public OnDevice {
 protected:
  static constexpr int rows = 171;

  static int channels() { return kind() == 1 ? 32 : 64; }

  TensorView next(const Shape& shape, double scale = 1) {
    Tensor& tensor =
        tensors_.emplace_back(DType::float16, shape, kind() == 2 ? Layout::offset : Layout::dense);
    for (int i = 0; i < tensor.size(); ++i) tensor.set(i, scale * (random_.uniform() + 0.1));
    return tensor.on(place_);
  }

  ops::Maybe<TensorView> vector(int size) {
    return kind() == 2 ? std::nullopt : std::optional(next({size}));
  }

  template <class Make>
  void expect_like_the_cpu(Make make) {
    const auto results_on = [&](Device place) {
      place_ = place;
      random_ = Random(kind());
      return Results(make());
    };
    const Results expected = results_on(Device::cpu());
    Results found = results_on(device());
    for (std::size_t i = 0; i < found.tensors.size(); ++i)
      expect_close(found.tensors[i], values_of(expected.tensors[i]), 2e-3);
  }

 private:
  std::deque<Tensor> tensors_;
  Random random_{0};
  Device place_;
};

TEST_P(NarrowBlock, HeadMatchesItsLayers) {
  const int c = channels();
  expect_like_the_cpu([&] {
    return ops::BlockHead(
        {{next({rows, c}), next({rows, c}), vector(c), vector(c), 0.1, vector(c), vector(c), 0.3},
         next({3 * c, c}, 0.2),
         vector(3 * c)});
  });
}

TEST_P(NarrowBlock, TailMatchesItsLayers) {
  const int c = channels();
  expect_like_the_cpu([&] {
    return ops::BlockTail({next({rows, c}), next({rows, c}), next({c, c}, 0.2), vector(c),
                           vector(c), vector(c), 0.2, next({4 * c, c}, 0.2), vector(4 * c),
                           kind() == 2 ? Activation::leaky_relu : Activation::gelu, 0.3,
                           next({c, 4 * c}, 0.1), vector(c)});
  });
}

VICINO_ON_GPU(NarrowBlock, 3);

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
  if (dtype != DType::float16) return;  // the rest have no other type
  expect_compiles(ops::Attention({args.qkv, list, list, {}, 4}).plan(limits));
  const TensorView x = described({64, 64}, dtype);
  expect_compiles(ops::BlockHead({{x, x}, x}).plan(limits));
  expect_compiles(ops::BlockTail({.x = x,
                                  .residual = x,
                                  .weight = x,
                                  .wide_weight = x,
                                  .activation = Activation::gelu,
                                  .back_weight = x})
                      .plan(limits));
  expect_compiles(ops::CloudSites({described({9, 3}, DType::int32), list}).plan(limits));
  expect_compiles(ops::CurvePool({described({9, 4}, DType::int32), list}).plan(limits));
  expect_compiles(ops::PoolOrders({described({9, 2}, DType::int32), list, 4}).plan(limits));
}

}  // namespace
}  // namespace vicino::test
