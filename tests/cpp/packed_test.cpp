// The small operators behind the adapters of packed batches.
#include "ops/packed/packed.hpp"

#include "support.hpp"

namespace vicino::test {
namespace {

using Values = std::vector<int>;

class Packed : public OnDevice {
 protected:
  static DType table_type() { return kind() == 0 ? DType::int32 : DType::int64; }

  // With a width, a matrix.
  TensorView upload(const Values& values, DType dtype, int width = 0) {
    const std::int64_t size = std::ssize(values);
    Tensor& tensor = inputs_.emplace_back(
        dtype, width == 0 ? std::vector{size} : std::vector<std::int64_t>{size / width, width});
    for (std::int64_t i = 0; i < size; ++i) tensor.set(i, values[i]);
    return tensor.on(device());
  }

  TensorView table(const Values& values) { return upload(values, table_type()); }

  static Values values_in(const Tensor& tensor) {
    Values values(tensor.size());
    for (std::int64_t i = 0; i < tensor.size(); ++i) values[i] = static_cast<int>(tensor.get(i));
    return values;
  }

  static Values result_of(const auto& call) { return values_in(Results(call).tensors[0]); }

 private:
  std::vector<Tensor> inputs_;
};

// Each row of the offsets has an entry for either side.
TEST_P(Packed, CloudNumbersBecomeOffsets) {
  EXPECT_EQ(result_of(ops::CloudOffsets({table({0, 0, 2, 2, 2}), table({1, 2}), 4})),
            (Values{0, 0, 2, 0, 2, 1, 5, 2, 5, 2}));
  EXPECT_TRUE(fails_with(Error::Kind::value, "must be sorted",
                         [&] { result_of(ops::CloudOffsets({table({0, 2, 1})})); }));
}

// More clouds than a warp has lanes.
TEST_P(Packed, SizesAndEndsBecomeOffsets) {
  Values sizes;
  Values ends;
  Values expected{0, 0};
  for (int cloud = 0, end = 0; cloud < 70; ++cloud) {
    sizes.push_back(cloud % 5);
    ends.push_back(end += cloud % 5);
    expected.insert(expected.end(), 2, end);
  }
  EXPECT_EQ(result_of(ops::SizeOffsets({table(sizes), table(sizes)})), expected);
  EXPECT_EQ(result_of(ops::SizeOffsets({table(ends), table(ends), true})), expected);
}

TEST_P(Packed, ShortBallsRepeatTheirFirstPoint) {
  Tensor out(DType::int32, {3, 3});
  for (int i = 0; i < 9; ++i) out.set(i, 9);
  const TensorView found = upload({4, 5, 6, 2, -1, -1, -1, -1, -1}, DType::int32, 3);
  run(ops::FillBalls({.found = found, .out = {out.on(device())}, .marks_empty = kind() == 1}), {});
  out.fetch();
  EXPECT_EQ(values_in(out), (Values{4, 5, 6, 2, 2, 2, kind() == 1 ? -1 : 9, 9, 9}));
}

// One query in the first cloud, and two in the second, whose points start at row 2.
TEST_P(Packed, NeighboursAreCountedThroughTheBatch) {
  const ops::PackedNeighbours<TensorView> neighbours{
      .indices = upload({0, 1, -1, 2, 0, 1, 0, -1, -1}, DType::int32, 3),
      .point_offsets = table({0, 2, 5}),
      .query_offsets = table({0, 1, 3}),
      .point_count = 5};
  EXPECT_EQ(result_of(ops::BatchRows(neighbours)), (Values{0, 1, -1, 4, 2, 3, 2, -1, -1}));
  EXPECT_EQ(
      result_of(ops::BatchEdges({.neighbours = neighbours, .most = 2, .drops_own_row = true})),
      (Values{0, 1, 1, 1, 4, 2}));
}

VICINO_ON_EACH_DEVICE(Packed, 2);

}  // namespace
}  // namespace vicino::test
