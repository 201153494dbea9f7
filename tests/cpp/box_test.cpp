// The box operators against their definitions.
#include <cmath>
#include <complex>
#include <numeric>

#include "compile.hpp"
#include "ops/box_iou/box_iou.hpp"
#include "ops/nms/nms.hpp"
#include "ops/points_in_boxes/points_in_boxes.hpp"
#include "support.hpp"

namespace vicino::test {
namespace {

using Box = std::array<double, 7>;
using Corner = std::complex<long double>;

Box box_at(const Tensor& boxes, std::int64_t row) {
  Box box{};
  for (int i = 0; i < 7; ++i) box[i] = boxes.get(7 * row + i);
  return box;
}

// Crowds of boxes with copies, shared edges, right angles, slivers and invalid ones. Kind 3 is
// 10 km from the origin.
Tensor random_boxes(Random& random, int kind, std::vector<std::int64_t> shape, double spread) {
  const DType dtype =
      std::array{DType::float32, DType::float64, DType::float16, DType::float32}[kind % 4];
  shape.push_back(7);
  Tensor boxes(dtype, shape, kind == 1 ? Tensor::Layout::columns_first : Tensor::Layout::dense);
  const double origin = kind % 4 == 3 ? 1e4 : 0;
  const auto side = [&] { return 1.5 + random.uniform(); };
  for (int row = 0; row < boxes.size() / 7; ++row) {
    Box box{origin + spread * random.uniform(),
            origin + spread * random.uniform(),
            random.uniform(),
            2 * side(),
            side(),
            side(),
            7 * random.uniform()};
    const int change = random.below(16);
    if (row > 0 && change < 9) box = box_at(boxes, row - 1 - random.below(std::min(row, 3)));
    if (change == 1) box = {box[0] + box[3], box[1], box[2], box[3], box[4], box[5], 0};
    if (change == 2) box[6] += std::numbers::pi / 2 * random.below(4);
    if (change == 3) box[4] *= random.one_of({0.25, 1e-2, 1e-4});
    if (change == 4) box[6] += random.one_of({1e-6, 1e-4, 1e-2, 2000 * std::numbers::pi});
    if (change == 5) box[random.below(7)] = random.one_of({0.0, -1.0, 1.0 * NAN, 1.0 * INFINITY});
    if (change == 6 || change == 7) box[random.below(6)] += 0.3 * random.uniform();
    for (int i = 0; i < 7; ++i) boxes.set(7 * row + i, box[i]);
  }
  return boxes;
}

bool is_finite(const Box& box) {
  return std::ranges::all_of(box, [](double value) { return std::isfinite(value); });
}

long double cross(Corner a, Corner b) { return (std::conj(a) * b).imag(); }

// By Sutherland and Hodgman's clipping.
double plain_iou(const Box& a, const Box& b, bool bev) {
  for (const Box& box : {a, b}) {
    if (!is_finite(box) || box[3] <= 0 || box[4] <= 0 || (!bev && box[5] <= 0)) return 0;
  }
  if (std::hypot(a[0] - b[0], a[1] - b[1]) > a[3] + a[4] + b[3] + b[4]) return 0;
  const auto corners = [&](const Box& box) {
    std::vector<Corner> all;
    for (const Corner sign : {Corner(1, 1), Corner(-1, 1), Corner(-1, -1), Corner(1, -1)}) {
      all.push_back(Corner(box[0] - a[0], box[1] - a[1]) +
                    std::polar<long double>(0.5, box[6]) *
                        Corner(sign.real() * box[3], sign.imag() * box[4]));
    }
    return all;
  };
  std::vector<Corner> polygon = corners(a);
  const std::vector<Corner> window = corners(b);
  for (int edge = 0; edge < 4; ++edge) {
    std::vector<Corner> clipped;
    for (std::size_t i = 0; i < polygon.size(); ++i) {
      const Corner from = polygon[i], to = polygon[(i + 1) % polygon.size()];
      const Corner along = window[(edge + 1) % 4] - window[edge];
      const auto before = cross(along, from - window[edge]),
                 after = cross(along, to - window[edge]);
      if (before >= 0) clipped.push_back(from);
      if ((before >= 0) != (after >= 0))
        clipped.push_back(from + (to - from) * (before / (before - after)));
    }
    polygon = clipped;
  }
  double common = 0;
  for (std::size_t i = 0; i < polygon.size(); ++i)
    common += static_cast<double>(cross(polygon[i], polygon[(i + 1) % polygon.size()])) / 2;
  if (!bev) {
    common *= std::max(0.0, std::min(a[2] + a[5] / 2, b[2] + b[5] / 2) -
                                std::max(a[2] - a[5] / 2, b[2] - b[5] / 2));
  }
  return common / (a[3] * a[4] * (bev ? 1 : a[5]) + b[3] * b[4] * (bev ? 1 : b[5]) - common);
}

std::vector<int> values_of(const Tensor& tensor) {
  std::vector<int> values(tensor.size());
  for (int i = 0; i < tensor.size(); ++i) values[i] = static_cast<int>(tensor.get(i));
  return values;
}

class Boxes : public OnDevice {};

TEST_P(Boxes, OverlapsMatchClippingWithTheSameBitsEverywhere) {
  Random random(kind());
  const int count = device().is_cuda() ? 150 : 220;
  Tensor boxes = random_boxes(random, kind(), {count}, 6);
  for (const bool bev : {true, false}) {
    const Results on_cpu(ops::BoxIou({boxes.on({}), boxes.on({}), bev}));
    const Tensor& all = on_cpu.tensors[0];
    for (int i = 0; i < all.size(); ++i) {
      const double expected = plain_iou(box_at(boxes, i / count), box_at(boxes, i % count), bev);
      ASSERT_NEAR(all.get(i), expected, kind() == 1 ? 1e-9 : 3e-6)
          << i / count << ", " << i % count;
      ASSERT_EQ(all.bits(i), all.bits(i % count * count + i / count));
    }
    const TensorView a = boxes.on(device());
    for (const int columns : {count, 50, 1}) {
      TensorView b = a;
      b.shape[0] = columns;
      const Results results(ops::BoxIou({a, b, bev}));
      for (int i = 0; i < count * columns; ++i)
        ASSERT_EQ(results.tensors[0].bits(i), all.bits(i / columns * count + i % columns)) << i;
    }
    TensorView earlier = a;
    TensorView later = a;
    earlier.shape[0] = later.shape[0] = count - 1;
    later.data = static_cast<char*>(a.data) + a.strides[0] * size_of(a.dtype);
    Tensor paired(ops::scalar_of(a.dtype), {count - 1});
    box_iou(earlier, later, paired.on(device()), {.bev = bev, .paired = true});
    paired.fetch();
    for (int i = 0; i < count - 1; ++i) ASSERT_EQ(paired.bits(i), all.bits(i * count + i + 1));
  }
}

TEST_P(Boxes, NmsMatchesTheGreedyLoop) {
  Random random(kind());
  const int count = std::array{300, 70, 0, 1100}[kind()];
  Tensor boxes = random_boxes(random, kind(), {count}, std::array{3, 4, 1, 25}[kind()]);
  Tensor scores(static_cast<DType>((kind() + 2) % 4), {count});
  Tensor classes(kind() == 1 ? DType::int64 : DType::int32, {count});
  for (int row = 0; row < count; ++row) {
    scores.set(row, random.below(30) == 0 ? NAN : random.one_of({-1, 1}) * random.below(40) / 8.0);
    classes.set(row, kind() == 0 ? 0 : random.below(2));
  }
  const Results overlaps(ops::BoxIou({boxes.on({}), boxes.on({}), true}));
  const NmsOptions options{std::array{0.0625, 0.0, 0.5, 0.25}[kind()], -4};

  std::vector<int> order;
  for (int row = 0; row < count; ++row) {
    if (scores.get(row) >= options.min_score) order.push_back(row);
  }
  std::ranges::stable_sort(order, std::greater(), [&](int row) { return scores.get(row); });
  std::vector<int> kept;
  for (const int row : order) {
    const auto suppresses = [&](int other) {
      return classes.get(row) == classes.get(other) &&
             overlaps.tensors[0].get(row * count + other) > options.threshold;
    };
    if (std::ranges::none_of(kept, suppresses)) kept.push_back(row);
  }

  NmsInputs inputs{boxes.on(device()), scores.on(device())};
  if (kind() > 0) inputs.classes = classes.on(device());
  const ops::Nms call({inputs.boxes, inputs.scores, options.threshold, inputs.classes, -4});
  const Results results(device().is_cuda() ? call.plan_as(true) : prepare(call), 0);
  EXPECT_EQ(values_of(results.tensors[0]), kept);

  const auto needed = static_cast<int>(kept.size());
  kept.resize(kind() == 1 ? needed / 2 : needed + 9, -1);
  Tensor rows(DType::int32, {std::ssize(kept)});
  Tensor number(DType::int32, {});
  const Workspace workspace(device(), nms_workspace_size(inputs));
  nms(inputs, options, {rows.on(device()), number.on(device())}, workspace.execution);
  rows.fetch();
  number.fetch();
  EXPECT_EQ(values_of(rows), kept);
  EXPECT_EQ(number.get(0), needed);
}

// A point's coordinates in a box's frame, as fractions of its sides, from 0 to 1 inside.
std::array<double, 3> fractions(const Box& box, const Tensor& points, int row) {
  const Corner at = Corner(points.get(3 * row) - box[0], points.get(3 * row + 1) - box[1]) *
                    std::polar<long double>(1, -box[6]);
  return {static_cast<double>(at.real()) / box[3] + 0.5,
          static_cast<double>(at.imag()) / box[4] + 0.5,
          (points.get(3 * row + 2) - box[2]) / box[5] + 0.5};
}

TEST_P(Boxes, PointsAndTheirBoxesMatchEveryPairsTest) {
  constexpr int clouds = 2, size = 300;
  const int count = kind() == 0 ? 530 : 40;
  const std::array<std::int64_t, 3> grid{3, 2, 2};
  constexpr int cells = 12, most = 2;
  Random random(kind());
  Tensor boxes = random_boxes(random, kind(), {clouds, count}, kind() == 0 ? 50 : 5);
  Tensor points(DType::float32, {clouds, size, 3});
  Tensor lengths(DType::int32, {clouds});
  Tensor box_lengths(DType::int64, {clouds});
  for (int cloud = 0; cloud < clouds; ++cloud) {
    lengths.set(cloud, size - 50 * cloud);
    box_lengths.set(cloud, count - 9 * cloud);
  }

  std::vector<int> lowest(clouds * size, -1), flags(clouds * size * count);
  std::vector<int> members(clouds * count * cells * most, -1), counts(clouds * count * cells);
  for (int row = 0; row < clouds * size; ++row) {
    const int cloud = row / size;
    // Points within a rounding of a face or a cell's border are made invalid.
    std::vector<std::pair<int, int>> found;
    const Box near = box_at(boxes, cloud * count + random.below(count));
    for (int axis = 0; axis < 3; ++axis) points.set(3 * row + axis, near[axis] + random.uniform());
    bool is_valid = row % size < lengths.get(cloud);
    for (int i = 0; is_valid && i < box_lengths.get(cloud); ++i) {
      const Box box = box_at(boxes, cloud * count + i);
      if (!is_finite(box) || std::min({box[3], box[4], box[5]}) <= 0) continue;
      int cell = 0;
      for (int axis = 0; const double fraction : fractions(box, points, row)) {
        const double place = fraction * static_cast<double>(grid[axis]);
        const double side = box[3 + axis] / static_cast<double>(grid[axis]);
        if (std::abs(fraction - 0.5) < 1 && std::abs(place - std::round(place)) * side < 1e-5)
          is_valid = false;
        const bool inside = cell >= 0 && fraction >= 0 && fraction <= 1;
        cell = inside ? static_cast<int>(cell * grid[axis] + static_cast<int>(place)) : -1;
        ++axis;
      }
      if (cell >= 0) found.emplace_back(i, cell);
    }
    if (!is_valid) {
      if (row % size < lengths.get(cloud)) points.set(3 * row + row % 3, NAN);
      continue;
    }
    for (const auto& [box, cell] : found) {
      if (lowest[row] < 0) lowest[row] = box;
      flags[row * count + box] = 1;
      const int list = (cloud * count + box) * cells + cell;
      if (counts[list]++ < most) members[list * most + counts[list] - 1] = row;
    }
  }
  ASSERT_GT(std::reduce(counts.begin(), counts.end()), size / 2);

  const ops::PointsWithBoxes<TensorView> batch{
      {points.on(device()), lengths.on(device())}, boxes.on(device()), box_lengths.on(device())};
  Tensor out(DType::int32, {clouds, size});
  points_in_boxes(Clouds::padded(batch.among.points, *batch.among.point_lengths),
                  Clouds::padded(batch.boxes, *batch.query_lengths), out.on(device()));
  out.fetch();
  EXPECT_EQ(values_of(out), lowest);
  EXPECT_EQ(values_of(Results(ops::PointsInBoxes({batch, true})).tensors[1]), flags);
  const Results lists(ops::BoxMembers({batch, most, grid}));
  EXPECT_EQ(values_of(lists.tensors[0]), members);
  EXPECT_EQ(values_of(lists.tensors[1]), counts);
}

VICINO_ON_EACH_DEVICE(Boxes, 4);

TEST_P(Compile, Boxes) {
  const auto [arch, dtype] = GetParam();
  const TensorView boxes = described({9, 7}, dtype);
  const ops::PointsWithBoxes<TensorView> batch{{described({9, 3}, dtype)}, boxes};
  expect_compiles(ops::BoxIou({boxes, boxes}).plan(limits_of(arch)));
  expect_compiles(ops::Nms({boxes, described({9}, dtype)}).plan_as(dtype != DType::float32));
  expect_compiles(ops::PointsInBoxes({.batch = batch}).plan(limits_of(arch)));
  expect_compiles(ops::BoxMembers({batch, 1}).plan(limits_of(arch)));
}

}  // namespace
}  // namespace vicino::test
