// A loop that asks an index for one query at a time.
#include <dlfcn.h>

#include "support.hpp"

namespace {

thread_local long allocations = 0;

// The definition that the program would have without ours, which may be a sanitizer's.
template <class... Arguments>
void* count_and_forward(const char* symbol, Arguments... arguments) {
  static const auto next = reinterpret_cast<void* (*)(Arguments...)>(dlsym(RTLD_NEXT, symbol));
  ++allocations;
  return next(arguments...);
}

}  // namespace

// NOLINTBEGIN(misc-new-delete-overloads,cert-dcl54-cpp): the next definitions' deletes match
void* operator new(std::size_t size) { return count_and_forward("_Znwm", size); }
void* operator new(std::size_t size, std::align_val_t alignment) {
  return count_and_forward("_ZnwmSt11align_val_t", size, alignment);
}
// NOLINTEND(misc-new-delete-overloads,cert-dcl54-cpp)

namespace vicino::test {
namespace {

TEST(SingleQuery, GivesItsRowOfABatchAndAllocatesNothing) {
  constexpr int points = 3000, queries = 100;
  for (const int axes : {2, 3, 6}) {
    Random random(axes);
    std::vector<float> xyz((points + queries) * axes);
    for (float& value : xyz) value = static_cast<float>(random.uniform());
    const TensorView cloud(xyz.data(), DType::float32, {points, axes});
    const float* asked = &xyz[points * axes];
    const PointIndex index(cloud);
    for (const int k : {1, 8, 40}) {
      std::vector<int> expected(queries * k), indices(queries * k);
      std::vector<float> expected_squares(queries * k), squares(queries * k);
      const long at_start = allocations;
      knn(cloud, TensorView(asked, DType::float32, {queries, axes}),
          {{expected.data(), DType::int32, {queries, k}},
           {expected_squares.data(), DType::float32, {queries, k}}});
      const long before = allocations;
      EXPECT_GT(before, at_start);
      for (int q = 0; q < queries; ++q) {
        knn(index, TensorView(asked + q * axes, DType::float32, {axes}),
            {{&indices[q * k], DType::int32, {k}}, {&squares[q * k], DType::float32, {k}}});
      }
      EXPECT_EQ(allocations, before);
      EXPECT_EQ(indices, expected);
      EXPECT_EQ(squares, expected_squares);
    }
  }
}

TEST(SingleQuery, IsCheckedLikeAnyCall) {
  const float xyz[6]{};
  int index = 0;
  float square = 0;
  const PointIndex among(TensorView(xyz, DType::float32, {2, 3}));
  const TensorView query(xyz, DType::float32, {3});
  const TensorView indices(&index, DType::int32, {1}), squares(&square, DType::float32, {1});
  using enum Error::Kind;
  EXPECT_TRUE(fails_with(value, "queries has shape (2,)", [&] {
    knn(among, TensorView(xyz, DType::float32, {2}), {indices, squares});
  }));
  EXPECT_TRUE(fails_with(type, "outputs.squared_distances is int32",
                         [&] { knn(among, query, {indices, indices}); }));
  EXPECT_TRUE(fails_with(value, "outputs.indices has shape (1, 1)",
                         [&] { knn(among, query, {{&index, DType::int32, {1, 1}}, squares}); }));
  EXPECT_TRUE(
      fails_with(value, "max_distance is -1", [&] { knn(among, query, -1, {indices, squares}); }));
}

}  // namespace
}  // namespace vicino::test
