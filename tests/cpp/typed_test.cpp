// Views of containers, and the calls that return their results.
#include "vicino/typed.hpp"

#include <list>

#include "support.hpp"

#if __has_include(<eigen3/Eigen/Core>)
#include <eigen3/Eigen/Core>
#endif

namespace vicino::test {
namespace {

// Padded, as PCL's points are.
struct alignas(16) Return {
  std::int32_t ring;
  float x, y, z, intensity;
  std::array<std::uint8_t, 3> colour;
};

using Ints = std::vector<int>;
using Floats = std::vector<float>;
using Shape = std::vector<std::int64_t>;

// NOLINTNEXTLINE(bugprone-throwing-static-initialization)
const std::vector<Return> line{{5, 0, 1, 2, 10, {1, 2, 3}},
                               {6, 1, 1, 2, 20, {4, 5, 6}},
                               {7, 3, 1, 2, 40, {7, 8, 9}},
                               {8, 8, 1, 2, 80, {}}};

template <class T>
std::vector<T> flat(const Array<T>& array) {
  return {array.begin(), array.end()};
}

template <class C>
constexpr bool is_output = std::is_convertible_v<decltype(view(std::declval<C>())), TensorView>;

static_assert(is_output<Ints&> && is_output<std::span<int>> && is_output<const std::span<int>&>);
static_assert(is_output<Array<int>&> && is_output<std::vector<Return>&> &&
              is_output<float (&)[2][3]>);
static_assert(!is_output<const Ints&> && !is_output<std::span<const int>> && !is_output<Ints>);
static_assert(!is_output<const Array<int>&> && !is_output<Array<int>>);
static_assert(!is_output<const std::vector<Return>&> && !is_output<const Return&>);
static_assert(!is_output<const std::vector<std::array<int, 3>>&>);
static_assert(!std::is_convertible_v<decltype(view(line, &Return::ring)), TensorView>);
static_assert(!Viewable<std::list<float>&> && !Viewable<std::vector<Floats>&>);
static_assert(!Viewable<std::vector<std::size_t>&> && !Viewable<TensorView&>);

TEST(Typed, SearchesReadStructs) {
  const auto [indices, squares] = knn(line, line, 2);
  EXPECT_EQ(indices.shape(), (Shape{4, 2}));
  EXPECT_EQ(flat(indices), (Ints{0, 1, 1, 0, 2, 1, 3, 2}));
  EXPECT_EQ(squares(3, 1), 25);
  EXPECT_EQ(knn(line, line, 2, 2).indices.row(3)[1], -1);

  const std::vector<std::array<double, 3>> queries{{2.5, 1, 2}};
  static_assert(std::same_as<decltype(knn(line, queries, 1)), KnnResult<double>>);
  const PointIndex index(view(line));
  EXPECT_EQ(knn(index, queries, 1).squared_distances[0], 0.25);
  EXPECT_EQ(flat(ball_query(index, queries, 2, 3).indices), (Ints{1, 2, -1}));
  EXPECT_TRUE(std::ranges::equal(radius_search(line, line, 2).ball(1), Ints{0, 1, 2}));
  EXPECT_EQ(flat(farthest_points(line, 3)), (Ints{0, 3, 2}));
  EXPECT_EQ(flat(cluster(line, 1)), (Ints{0, 0, 1, 2}));
  EXPECT_EQ(chamfer(line, std::span(line).first(3))[0], 6.25);
}

TEST(Typed, FeaturesAreMembersOrColumns) {
  const auto intensity = view(line, &Return::intensity);
  const auto [sums, counts] = ball_pool(line, line, intensity, 1, {.reduce = Reduce::sum});
  EXPECT_EQ(sums.shape(), Shape{4});
  EXPECT_EQ(flat(sums), (Floats{30, 30, 40, 80}));
  EXPECT_EQ(flat(counts), (Ints{2, 2, 1, 1}));
  EXPECT_NEAR(interpolate(line, line, intensity)[2], 40, 1e-4);
  EXPECT_EQ(flat(group(view(line, &Return::ring), Ints{3, -1})), (Ints{8, 0}));
  EXPECT_EQ(group(view(line, &Return::colour).columns(1, 2), Ints{2})(0, 1), 9);

  const auto [sites, voxels] = voxelize(line, 2);
  EXPECT_EQ(flat(sites), (Ints{0, 0, 0, 1, 0, 1, 0, 1, 0, 4, 0, 1}));
  EXPECT_EQ(voxel_pool(intensity, voxels, sites.rows()).to(), (Floats{15, 40, 80}));
  const std::vector<Return> means = voxel_pool(line, voxels, sites.rows()).to<Return>();
  EXPECT_EQ((Floats{means[0].x, means[2].x, means[2].z, means[2].intensity}),
            (Floats{0.5, 8, 2, 0}));
}

TEST(Typed, BoxesAndDepth) {
  const std::vector<std::array<float, 7>> boxes{
      {0, 1, 2, 3, 1, 1, 0}, {1, 1, 2, 3, 1, 1, 0}, {8, 1, 2, 1, 1, 1, 0}};
  EXPECT_NEAR(box_iou(boxes, boxes)(0, 1), 0.5, 1e-6);
  EXPECT_EQ(box_iou(boxes, boxes, {.paired = true}).shape(), Shape{3});
  EXPECT_EQ(flat(nms(boxes, Floats{1, 3, 2}, {.threshold = 0.1})), (Ints{1, 2}));
  EXPECT_EQ(flat(points_in_boxes(line, boxes)), (Ints{0, 0, -1, 2}));

  std::array<std::array<std::uint16_t, 8>, 8> depth;
  for (auto& row : depth) row.fill(2000);
  const Array<float> wall = lift(depth, {2, 2, 0, 0}, 1000);
  EXPECT_TRUE(std::ranges::equal(wall.row(10), Floats{2, 1, 2}));
  EXPECT_NEAR(normals(wall, wall, {.k = 5}).normals(9, 2), 1, 1e-6);
}

TEST(Typed, ViewsServeAsOutputs) {
  std::vector<std::array<int, 2>> indices(line.size());
  float squares[4][2];
  knn(view(line), view(line), {view(indices), view(squares)});
  EXPECT_EQ(indices[3], (std::array{3, 2}));
  EXPECT_EQ(squares[3][1], 25);
}

TEST(Typed, EmptyContainersAndMistakes) {
  const std::vector<Return> none;
  EXPECT_EQ(knn(line, none, 3).indices.shape(), (Shape{0, 3}));
  EXPECT_EQ(flat(knn(none, line, 1).indices), Ints(4, -1));
  const auto [sites, voxels] = voxelize(none, 1);
  EXPECT_TRUE(voxel_pool(view(none, &Return::intensity), voxels, sites.rows()).to().empty());

  using enum Error::Kind;
  EXPECT_TRUE(fails_with(value, "k is -1", [] { knn(line, line, -1); }));
  EXPECT_TRUE(fails_with(value, "columns(2, 2)", [] { view(line).columns(2, 2); }));
  EXPECT_TRUE(fails_with(value, "rows have 3", [] { group(line, Ints{0}).to(); }));
  EXPECT_TRUE(
      fails_with(value, "fit in memory", [] { return Array<int>({1LL << 40, 1LL << 40}); }));
  struct Uneven {
    float x, y, gap, z;
  };
  EXPECT_TRUE(fails_with(type, "evenly spaced", [] { view(std::vector<Uneven>(1)); }));
}

TEST(Typed, EigenInEitherOrder) {
#if __has_include(<eigen3/Eigen/Core>)
  static_assert(is_output<Eigen::MatrixXi&> && is_output<Eigen::Map<Eigen::MatrixXi>>);
  static_assert(!is_output<const Eigen::MatrixXi&> && !is_output<Eigen::MatrixXi>);
  static_assert(!is_output<Eigen::Map<const Eigen::MatrixXi>>);
  static_assert(!is_output<Eigen::Transpose<const Eigen::MatrixXi>>);
  static_assert(!Viewable<std::vector<Eigen::VectorXf>&>);
  static_assert(!Viewable<std::vector<Eigen::Map<Eigen::Vector4f>>&>);

  const std::vector<Eigen::Vector3d> points{{0, 1, 2}, {1, 1, 2}, {3, 1, 2}, {8, 1, 2}};
  Eigen::MatrixXd wide = Eigen::MatrixXd::Constant(4, 5, 9);
  for (int i = 0; i < 4; ++i) wide.row(i).head<3>() = points[i];
  const Eigen::Matrix<double, Eigen::Dynamic, 3, Eigen::RowMajor> by_rows = wide.leftCols(3);
  const Eigen::Matrix3Xd by_columns = by_rows.transpose();
  const std::vector<double> expected{0, 1, 0, 1, 0, 4, 0, 25};
  EXPECT_EQ(flat(knn(points, wide.leftCols(3), 2).squared_distances), expected);
  EXPECT_EQ(flat(knn(by_rows, by_columns.transpose(), 2).squared_distances), expected);
  EXPECT_EQ(flat(group(by_rows.col(0), Ints{3, 2})), (std::vector<double>{8, 3}));
  EXPECT_EQ(flat(group(wide.row(2), Ints{0, 4})), (std::vector<double>{3, 9}));
  EXPECT_EQ(group(by_rows, Ints{2}).to<Eigen::Vector3d>()[0], points[2]);
#else
  GTEST_SKIP() << "Eigen is not installed";
#endif
}

TEST(GpuTyped, ResultsComeBackToTheHost) {
  VICINO_NEEDS_GPU();
  const DeviceBuffer buffer(Device::cuda(), line.size() * sizeof(Return));
  buffer.upload(line.data());
  const auto points =
      view(std::span(static_cast<const Return*>(buffer.data()), line.size()), Device::cuda());
  EXPECT_EQ(flat(radius_search(points, points, 2).indices),
            flat(radius_search(line, line, 2).indices));
}

}  // namespace
}  // namespace vicino::test
