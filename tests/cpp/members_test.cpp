// The operators that list or join rows, against their definitions.
#include "ops/voxel_pool/members.hpp"

#include "compile.hpp"
#include "ops/cluster/cluster.hpp"
#include "ops/window_query/window_query.hpp"
#include "support.hpp"

namespace vicino::test {
namespace {

class Members : public OnDevice {};

// A third of the rows crowd into voxel 0.
TEST_P(Members, AreTheLowestRowsOfEachVoxel) {
  constexpr int rows = 900, voxels = 150;
  const int most = std::array{1, 3, 10, 70}[kind()];
  Random random(kind());
  Tensor indices(kind() % 2 == 0 ? DType::int32 : DType::int64, {rows});
  std::vector<std::vector<int>> lists(voxels);
  for (int row = 0; row < rows; ++row) {
    const int voxel = random.below(3) == 0 ? 0 : random.below(voxels) - 1;
    indices.set(row, voxel);
    if (voxel >= 0 && std::ssize(lists[voxel]) < most) lists[voxel].push_back(row);
  }
  Tensor members(DType::int32, {voxels, most}, Tensor::Layout::offset);
  Tensor counts(DType::int32, {voxels});
  voxel_members(indices.on(device()), members.on(device()), counts.on(device()));
  members.fetch();
  counts.fetch();
  for (int voxel = 0; voxel < voxels; ++voxel) {
    ASSERT_EQ(counts.get(voxel), lists[voxel].size());
    lists[voxel].resize(most, -1);
    for (int i = 0; i < most; ++i) ASSERT_EQ(members.get(voxel * most + i), lists[voxel][i]);
  }
}

TEST_P(Members, PoolAcrossGapsOrUpToTheFirst) {
  constexpr int rows = 40, lists = 30, length = 7, channels = 5;
  const auto reduce = static_cast<Reduce>(kind());
  const bool has_gaps = kind() % 3 == 0;
  Random random(kind());
  Tensor features = random_signs(random, static_cast<DType>(kind()), {rows, channels});
  Tensor members(DType::int32, {lists, length}, Tensor::Layout::columns_first);
  for (int i = 0; i < members.size(); ++i) members.set(i, std::max(random.below(rows + 9) - 9, -2));
  const Results results(ops::MemberPool(
      {features.on(device()), members.on(device()), reduce, has_gaps, reduce < Reduce::sum}));
  for (int i = 0; i < lists * channels; ++i) {
    std::vector<std::pair<double, int>> terms;  // negated for a maximum
    const int sign = reduce == Reduce::max ? -1 : 1;
    double sum = 0;
    for (int slot = 0; slot < length; ++slot) {
      const auto row = static_cast<int>(members.get(i / channels * length + slot));
      if (row < 0 && !has_gaps) break;
      if (row >= 0)
        sum += terms.emplace_back(sign * features.get(row * channels + i % channels), row).first;
    }
    ASSERT_EQ(results.tensors[1].get(i / channels), terms.size());
    const auto [least, winner] = terms.empty() ? std::pair(0.0, -1) : std::ranges::min(terms);
    if (reduce == Reduce::mean) sum /= std::max<double>(terms.size(), 1);
    ASSERT_EQ(results.tensors[0].get(i), reduce < Reduce::sum ? sign * least : sum);
    ASSERT_TRUE(reduce >= Reduce::sum || results.tensors[2].get(i) == winner);
  }
}

// Whole coordinates, so that every distance is exact, and many equal the radius.
Tensor lattice_points(Random& random, DType dtype, int count, int side) {
  Tensor points(dtype, {count, 3});
  for (int i = 0; i < points.size(); ++i) points.set(i, random.below(side));
  return points;
}

double squared_distance(const Tensor& a, int one, const Tensor& b, int other) {
  double sum = 0;
  for (int axis = 0; axis < 3; ++axis)
    sum += std::pow(a.get(3 * one + axis) - b.get(3 * other + axis), 2);
  return sum;
}

TEST_P(Members, OfAWindowComeInItsOrder) {
  constexpr int rows = 50, queries = 21, side = 6, radius = 3;
  const int most = 1 + 13 * kind();
  const Cells reach{1, kind(), 2};
  Random random(kind());
  Tensor points = lattice_points(random, DType::float32, rows, 5);
  Tensor centres = lattice_points(random, DType::float32, queries, 5);
  Tensor sites(DType::int32, {queries, 4});
  Tensor table(DType::int32, {2, side, side, side});
  for (int i = 0; i < sites.size(); ++i) sites.set(i, random.below(i % 4 == 0 ? 4 : side + 2) - 1);
  for (int i = 0; i < table.size(); ++i) table.set(i, std::max(random.below(2 * rows) - rows, -1));
  const Results results(
      ops::WindowQuery({points.on(device()), centres.on(device()), sites.on(device()),
                        table.on(device()), reach, radius, most}));
  for (int query = 0; query < queries; ++query) {
    std::vector<double> found;
    for (int i = 0; i < table.size(); ++i) {
      const std::array cell{i / side / side % side, i / side % side, i % side};
      bool counts =
          i / side / side / side == static_cast<int>(sites.get(4 * query)) && table.get(i) >= 0;
      for (int axis = 0; axis < 3; ++axis)
        counts &=
            std::abs(cell[axis] - static_cast<int>(sites.get(4 * query + 1 + axis))) <= reach[axis];
      if (counts && squared_distance(centres, query, points, static_cast<int>(table.get(i))) <=
                        radius * radius)
        found.push_back(table.get(i));
    }
    found.resize(most, -1);
    for (int i = 0; i < most; ++i) ASSERT_EQ(results.tensors[0].get(query * most + i), found[i]);
  }
}

TEST_P(Members, OfClustersAreThoseThatAFloodReaches) {
  constexpr int rows = 1100, first_cloud = 700;
  const int radius = std::array{1, 0, 2, 2}[kind()];
  const int min_size = std::array{3, 1, 1, 5}[kind()];
  Random random(kind());
  Tensor points = lattice_points(random, static_cast<DType>(kind()), rows, 13);
  Tensor labels(DType::int64, {rows});
  Tensor offsets(DType::int32, {4});
  for (int i = 0; const int offset : {0, first_cloud, first_cloud, rows}) offsets.set(i++, offset);
  for (int row = 0; row < rows; ++row) labels.set(row, kind() < 2 ? 0 : random.below(4) - 1);
  for (int i = 0; i < 9; ++i) points.set(random.below(3 * rows), NAN);

  std::vector<int> expected(rows, -1);
  std::vector<bool> visited(rows);
  for (int seed = 0, clusters = 0; seed < rows; ++seed) {
    if (visited[seed] || std::isnan(squared_distance(points, seed, points, seed))) continue;
    std::vector reached{seed};
    for (std::size_t next = 0; next < reached.size(); ++next) {
      for (int row = seed + 1; row < (seed < first_cloud ? first_cloud : rows); ++row) {
        if (visited[row] || labels.get(row) != labels.get(seed) ||
            !(squared_distance(points, row, points, reached[next]) <= radius * radius))
          continue;
        visited[reached.emplace_back(row)] = true;
      }
    }
    if (std::ssize(reached) < min_size) continue;
    for (const int row : reached) expected[row] = clusters;
    ++clusters;
  }

  const Clouds clouds = Clouds::packed(points.on(device()), offsets.on(device()));
  ClusterOptions options{min_size};
  if (kind() >= 2) options.labels = labels.on(device());
  Tensor out(DType::int32, {rows});
  cluster(clouds, radius, out.on(device()), options,
          Workspace(device(), cluster_workspace_size(clouds)).execution);
  out.fetch();
  for (int row = 0; row < rows; ++row) ASSERT_EQ(out.get(row), expected[row]) << row;
}

VICINO_ON_EACH_DEVICE(Members, 4);

TEST_P(Compile, Members) {
  const auto [arch, dtype] = GetParam();
  const TensorView points = described({9, 3}, dtype);
  const TensorView rows = described({9, 4}, DType::int32);
  expect_compiles(
      ops::MemberPool({points, rows, static_cast<Reduce>(dtype)}).plan(limits_of(arch)));
  expect_compiles(ops::Cluster({.source = {points}})
                      .plan(limits_of(arch))
                      .launches()
                      .back()
                      ->kernel.module.program);
  expect_compiles(ops::VoxelMembers({described({9}, DType::int32), 9}).plan(limits_of(arch)));
  expect_compiles(ops::WindowQuery({described({9, 3}), described({9, 3}), rows,
                                    described({1, 2, 2, 2}, DType::int32)})
                      .plan(limits_of(arch)));
}

}  // namespace
}  // namespace vicino::test
