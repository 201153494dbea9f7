// The fused MLP and its gradients on a GPU, against the CPU back end. The Python tests hold that to
// torch's layers.
#include <cmath>

#include "ops/grouped_mlp/grouped_mlp.hpp"
#include "pool_case.hpp"

namespace vicino::test {
namespace {

enum class Inputs { small_integers, uniform };
enum class Groups { listed, listed_with_positions, whole_clouds, single_rows };

struct MlpSpec {
  DType dtype;
  bool tf32;
  Groups groups;
  int queries, cap, features, query_features;
  std::vector<std::int64_t> widths;
  bool relative = false;
};

// Weights that stay in shared memory and that do not, and groups shorter and longer than a tile.
std::vector<MlpSpec> specs() {
  return {{DType::float16, false, Groups::listed_with_positions, 21, 20, 20, 3, {32, 72, 45}},
          {DType::float32, true, Groups::listed_with_positions, 50, 3, 8, 0, {24, 64}},
          {DType::bfloat16, false, Groups::listed, 2, 150, 136, 16, {128, 40}},
          {DType::float32, false, Groups::whole_clouds, 1, 0, 1, 0, {64, 32}},
          {DType::float16, false, Groups::single_rows, 60, 0, 64, 70, {200}},
          {DType::float16, false, Groups::listed, 9, 8, 8, 0, {520, 600, 70}},
          {DType::float16, false, Groups::listed, 20, 6, 12, 12, {32, 24}, true},
          {DType::float32, true, Groups::listed_with_positions, 11, 9, 5, 5, {40}, true}};
}

constexpr int clouds = 2, points = 60;

// With small integers, each filter has two weights, so that even bfloat16 holds every value and
// gradient. Such rows often tie, so batch statistics, which round, need the uniform values.
class MlpCase {
 public:
  MlpCase(int kind, Inputs inputs) : spec_(specs().at(kind)), inputs_(inputs), random_(kind) {
    const bool listed = spec_.groups <= Groups::listed_with_positions;
    features_ = draw(kind % 2 == 0 ? spec_.dtype : DType::float32, points, spec_.features);
    if (spec_.query_features > 0)
      query_features_ = draw(spec_.dtype, spec_.queries, spec_.query_features);
    if (spec_.groups == Groups::listed_with_positions || spec_.groups == Groups::whole_clouds)
      points_ = draw(DType::float32, points, 3);
    if (spec_.groups == Groups::listed_with_positions || spec_.groups == Groups::single_rows)
      queries_ = draw(DType::float32, spec_.queries, 3);
    if (listed) draw_indices(kind % 2 == 0 ? DType::int32 : DType::int64);
    draw_parameters();
    gradient_ = draw(spec_.dtype, spec_.queries, spec_.widths.back());
  }

  Tensor infer(Device device) {
    const MlpInputs inputs = inputs_on(device);
    const Mlp mlp = mlp_on(device);
    Tensor out(spec_.dtype, {clouds, spec_.queries, spec_.widths.back()});
    const Workspace workspace(device, grouped_mlp_workspace_size(inputs, mlp));
    grouped_mlp(inputs, mlp, out.on(device), workspace.execution);
    out.fetch();
    return out;
  }

  // As in FeaturePropagation: a query's row blends the features of its three nearest points.
  Tensor interpolate(Device device) {
    Tensor sources = draw(DType::float32, points, 3);
    Tensor nearest(DType::int32, {clouds, spec_.queries, 3});
    Tensor distances(DType::float32, {clouds, spec_.queries, 3});
    knn(sources.on({}), queries_->on({}), {nearest.on({}), distances.on({})});
    ops::MlpArgs args = ops::mlp_of(inputs_on(device), mlp_on(device));
    args.nearest = nearest.on(device);
    args.squared_distances = distances.on(device);
    return std::move(Results(ops::GroupedMlp(args)).tensors[0]);
  }

  // The gradients of the parameters and of each input, and last the values.
  std::vector<Tensor> train(Device device, bool batch_statistics, bool deterministic) {
    ops::MlpArgs args = ops::mlp_of(inputs_on(device), mlp_on(device));
    args.takes_batch = batch_statistics ? (1 << spec_.widths.size()) - 1 : 0;
    args.with_winners = true;
    Results saved{ops::GroupedMlp(args)};
    Results gradients(
        ops::GroupedMlpGradient({.forward = args,
                                 .gradient = gradient_->on(device),
                                 .statistics = saved.views[1],
                                 .winners = saved.views[2],
                                 .wanted = {.of_features = true, .of_coordinates = true},
                                 .deterministic = {deterministic}}));
    gradients.tensors.push_back(std::move(saved.tensors[0]));
    return std::move(gradients.tensors);
  }

 private:
  Tensor draw(DType dtype, std::int64_t rows, std::int64_t columns) {
    if (inputs_ == Inputs::small_integers)
      return random_signs(random_, dtype, {clouds, rows, columns});
    return random_like({nullptr, dtype, {clouds, rows, columns}}, random_.below(1000));
  }

  // With gaps anywhere in the lists, and some empty ones.
  void draw_indices(DType dtype) {
    indices_ = Tensor(dtype, {clouds, spec_.queries, spec_.cap});
    for (std::int64_t i = 0; i < indices_->size(); ++i) {
      const std::int64_t query = i / spec_.cap;
      const bool missing = query % 7 == 3 || random_.below(4) < query % 4;
      indices_->set(i, missing ? -1 : random_.below(points));
    }
  }

  void draw_parameters() {
    std::vector<double> values;
    std::int64_t inputs = (points_ ? 3 : 0) + spec_.features + spec_.query_features;
    for (const std::int64_t width : spec_.widths) {
      for (int filter = 0; filter < width; ++filter) {
        for (int i = 0; i < inputs; ++i)
          values.push_back(inputs_ == Inputs::uniform ? random_.uniform() : 0);
        for (const int sign : {1, -1}) values.rbegin()[random_.below(inputs)] = sign;
      }
      // The norm's weight, bias, mean and variance. With an epsilon of 3, it scales by 1 or -1.
      for (int filter = 0; filter < width; ++filter) values.push_back(random_.one_of({-2, 2}));
      for (int i = 0; i < 2 * width; ++i) values.push_back(random_.below(3) - 1);
      values.insert(values.end(), width, 1);
      inputs = width;
    }
    parameters_ = Tensor(DType::float32, {std::ssize(values)});
    for (std::int64_t i = 0; i < parameters_->size(); ++i) parameters_->set(i, values[i]);
  }

  MlpInputs inputs_on(Device device) {
    const auto view = [&](std::optional<Tensor>& tensor) {
      return tensor ? std::optional(tensor->on(device)) : std::nullopt;
    };
    return {.indices = view(indices_),
            .features = view(features_),
            .points = view(points_),
            .queries = view(queries_),
            .query_features = view(query_features_),
            .relative = spec_.relative};
  }

  Mlp mlp_on(Device device) {
    Mlp mlp{{}, parameters_->on(device), spec_.dtype, spec_.tf32};
    for (const std::int64_t width : spec_.widths)
      mlp.layers.push_back({width, mlp.layers.size() == 1 ? 1.0 : 0.0, 3});
    return mlp;
  }

  MlpSpec spec_;
  Inputs inputs_;
  Random random_;
  std::optional<Tensor> indices_, features_, points_, queries_, query_features_;
  std::optional<Tensor> parameters_, gradient_;
};

// Rounding moves a few maxima to other rows, so the error is measured over the whole tensor.
void expect_close(const Tensor& result, const Tensor& expected, double tolerance) {
  ASSERT_EQ(result.size(), expected.size());
  double error = 0;
  double size = 0;
  for (std::int64_t i = 0; i < expected.size(); ++i) {
    error += std::pow(result.get(i) - expected.get(i), 2);
    size += std::pow(expected.get(i), 2);
  }
  EXPECT_LE(std::sqrt(error), tolerance * std::sqrt(size));
}

class GroupedMlp : public OnDevice {};

TEST_P(GroupedMlp, SmallIntegersAreExact) {
  MlpCase call(kind(), Inputs::small_integers);
  expect_close(call.infer(device()), call.infer(Device::cpu()), 0);
  const std::vector expected = call.train(Device::cpu(), false, false);
  const std::vector results = call.train(device(), false, kind() % 2 == 1);
  for (std::size_t i = 0; i < expected.size(); ++i) {
    SCOPED_TRACE(i);
    expect_close(results[i], expected[i], 0);
  }
}

TEST_P(GroupedMlp, BatchStatisticsAreWithinRounding) {
  MlpCase call(kind(), Inputs::uniform);
  const std::vector expected = call.train(Device::cpu(), true, false);
  const std::vector results = call.train(device(), true, kind() % 2 == 0);
  const MlpSpec spec = specs().at(kind());
  const double step = ulp_of(spec.tf32 ? DType::float16 : spec.dtype);
  for (std::size_t i = 0; i < expected.size(); ++i) {
    SCOPED_TRACE(i);
    const bool is_gradient = i + 1 < expected.size();
    expect_close(results[i], expected[i], is_gradient ? 4 * std::sqrt(step) : 4 * step + 1e-5);
  }
}

VICINO_ON_GPU(GroupedMlp, static_cast<int>(specs().size()));

TEST(GpuGroupedMlp, InterpolatedRowsAreWithinRounding) {
  VICINO_NEEDS_GPU();
  const std::vector all = specs();
  const auto spec = std::ranges::find(all, Groups::single_rows, &MlpSpec::groups);
  const auto result_on = [&](Device device) {
    return MlpCase(static_cast<int>(spec - all.begin()), Inputs::uniform).interpolate(device);
  };
  expect_close(result_on(Device::cuda()), result_on(Device::cpu()), 4 * ulp_of(spec->dtype));
}

}  // namespace
}  // namespace vicino::test
