// The engine's parts that need no model. tests/python/test_optimize_*.py run whole graphs.
#include <algorithm>
#include <numeric>
#include <set>

#include "engine/capacities.hpp"
#include "engine/fingerprint.hpp"
#include "engine/schedule.hpp"
#include "engine/views.hpp"
#include "support.hpp"

namespace vicino::test {
namespace {

using namespace engine;

int draw(std::mt19937& random, int below) { return static_cast<int>(random() % below); }

// Of the elements, in row-major order.
std::vector<std::int64_t> offsets_of(const TensorView& view) {
  std::vector<std::int64_t> offsets{0};
  for (int axis = 0; axis < view.rank; ++axis) {
    std::vector<std::int64_t> more;
    for (const std::int64_t offset : offsets) {
      for (int i = 0; i < view.shape[axis]; ++i) more.push_back(offset + i * view.strides[axis]);
    }
    offsets = more;
  }
  return offsets;
}

// With 72 elements.
TensorView random_shape(std::mt19937& random) {
  std::vector<std::int64_t> shape(1 + draw(random, 5), 1);
  for (const int factor : {2, 2, 2, 3, 3}) shape[random() % shape.size()] *= factor;
  return {nullptr, DType::float32, shape};
}

TEST(EngineViews, AReshapeIsAViewExactlyIfStridesCanExpressIt) {
  std::mt19937 random(1);
  int views = 0;
  for (int trial = 0; trial < 2000; ++trial) {
    TensorView view = random_shape(random);
    Order order = row_major(view.rank);
    if (trial % 2 == 0) std::ranges::shuffle(order, random);
    view = dense(view, order);
    view.strides.at(draw(random, view.rank)) *= draw(random, 3);
    const std::vector<std::int64_t> offsets = offsets_of(view);
    // The only strides that could serve are the offsets of the first step along each axis.
    TensorView only = random_shape(random);
    for (int axis = 0; axis < only.rank; ++axis)
      only.strides[axis] = only.shape[axis] == 1 ? 0 : offsets.at(only.strides[axis]);
    const std::optional<TensorView> found = reshaped(view, only);
    ASSERT_EQ(found.has_value(), offsets_of(only) == offsets) << trial;
    if (!found) continue;
    ++views;
    ASSERT_EQ(offsets_of(*found), offsets) << trial;
  }
  EXPECT_GT(views, 500);
}

TEST(EngineSchedule, NoOrderThatItAllowsOverwritesALiveBuffer) {
  std::mt19937 random(2);
  for (int trial = 0; trial < 200; ++trial) {
    // Step i writes buffer i + 1. Buffer 0 is filled before the first step.
    const int count = 2 + draw(random, 40);
    const int on_weights = draw(random, count / 2);
    std::vector<Access> steps;
    std::vector<std::size_t> bytes{1000};
    for (int step = 0; step < count; ++step) {
      steps.push_back({.writes = {step + 1}, .on_weights = step < on_weights});
      if (step >= on_weights)
        steps.back().reads = {step - draw(random, std::min(step + 1, 2)), draw(random, step + 1)};
      bytes.push_back(1 + draw(random, 3000));
    }
    const Schedule schedule(steps, bytes);
    std::vector<int> arena(schedule.arena_bytes, -1);
    const auto memory_of = [&](int buffer) {
      return std::span(arena).subspan(schedule.offsets[buffer], bytes[buffer]);
    };
    std::ranges::fill(memory_of(0), 0);
    std::set<int> done;
    while (std::ssize(done) < count) {
      const int step = draw(random, count);
      const auto is_done = [&](int other) { return done.contains(other); };
      if (is_done(step) || !std::ranges::all_of(schedule.after[step], is_done)) continue;
      std::ranges::fill(memory_of(step + 1), step + 1);
      for (const int buffer : steps[step].reads)
        ASSERT_EQ(std::ranges::count(memory_of(buffer), buffer), bytes[buffer]) << trial;
      done.insert(step);
    }
  }
}

TEST(EngineSchedule, AChainNeedsTwoBuffers) {
  std::vector<Access> steps;
  steps.reserve(20);
  for (int step = 0; step < 20; ++step) steps.push_back({{step}, {step + 1}});
  EXPECT_EQ(Schedule(steps, std::vector<std::size_t>(21, 1024)).arena_bytes, 2048);
}

TEST(EngineCapacities, GrowAtOnceAndShrinkAfterManySmallFrames) {
  Graph graph;
  graph.symbols = {{.padded = true}};
  graph.nodes = {{.op = "voxelize", .finds = 0}};
  Capacities capacities(graph, {}, true);
  const auto capacity = [&] { return capacities.for_frame({unknown})[0]; };
  const auto fits = [&](std::int64_t rows) { return capacity() > 0 && capacities.fit({&rows, 1}); };
  EXPECT_FALSE(fits(10000));
  EXPECT_TRUE(fits(10000));
  const std::int64_t first = capacity();
  EXPECT_LT(first, 13000);
  for (const int rows : {12000, 0, 9000, 100}) EXPECT_TRUE(fits(rows));
  EXPECT_EQ(capacity(), first);
  for (int frame = 0; frame < 100; ++frame) EXPECT_TRUE(fits(1000 + frame % 2 * 200));
  EXPECT_LT(capacity(), 1600);
}

TEST(EngineFingerprint, ChangesWithEveryBitAndWithTheOrderOfBlocks) {
  std::vector<unsigned char> bytes(5000);
  std::set<std::uint64_t> seen{fingerprint(bytes.data(), bytes.size())};
  for (std::size_t bit = 0; bit < 8 * bytes.size(); ++bit) {
    bytes[bit / 8] = 1 << bit % 8;
    EXPECT_TRUE(seen.insert(fingerprint(bytes.data(), bytes.size())).second) << bit;
    bytes[bit / 8] = 0;
  }
  EXPECT_TRUE(seen.contains(fingerprint(bytes.data(), bytes.size())));
}

}  // namespace
}  // namespace vicino::test
