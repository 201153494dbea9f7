#include "survey/space.hpp"

#include <algorithm>
#include <bit>

#include "points/cpu_rows.hpp"
#include "points/kd_tree.hpp"

namespace vicino::survey {
namespace {

using kernels::Cloud;
using kernels::Clouds;
using kernels::Type;
using kernels::u64;

void list_leaves(const cpu::KdTree<double>& tree, int number, Leaves& leaves) {
  const auto& node = tree.nodes[number];
  for (int child = 0; child < node.children; ++child) {
    if (node.nodes[child] != 0) {
      list_leaves(tree, node.nodes[child], leaves);
      continue;
    }
    leaves.bounds.push_back(node.first[child + 1]);
    leaves.boxes.push_back(node[child]);
  }
}

template <class Visit>
void for_each_point(const Clouds& points, Visit visit) {
  cpu::for_each_row<double>(points, Type::float64, 0, points.batch.rows,
                            [&](const Cloud&, int row, const Point& point) { visit(row, point); });
}

}  // namespace

Leaves sort_into_leaves(const Clouds& points, int leaf_size) {
  const cpu::KdTree<double> tree(points, Type::float64, points.batch.cloud(0), leaf_size,
                                 cpu::max_threads());
  Leaves leaves{{tree.indices.data(), tree.indices.data() + tree.size}, {0}, {}};
  if (tree.size > 0) list_leaves(tree, 0, leaves);
  return leaves;
}

Members find_members(const Clouds& points, const int* places, const Piece& piece) {
  const int count = points.batch.rows;
  if (count == 0) return {};
  // With a bit for each member's place, a member's rank is the number of bits before that one.
  std::vector<u64> bits(*std::max_element(places, places + count) / 64 + 1);
  for_each_point(points, [&, piece](int row, const Point& point) {
    const bool member = piece.core_has(point) || piece.around.gap(point) <= piece.limit;
    bits[places[row] / 64] |= u64{member} << places[row] % 64;
  });
  std::vector<int> before(bits.size() + 1);
  for (std::size_t i = 0; i < bits.size(); ++i) before[i + 1] = before[i] + std::popcount(bits[i]);

  Members members{std::vector<int>(before.back()), std::vector<std::int8_t>(before.back())};
  for_each_point(points, [&, piece](int row, const Point& point) {
    const u64 word = bits[places[row] / 64];
    const u64 bit = u64{1} << places[row] % 64;
    if ((word & bit) == 0) return;
    const int rank = before[places[row] / 64] + std::popcount(word & (bit - 1));
    members.rows[rank] = row;
    members.in_core[rank] = piece.core_has(point) ? 1 : 0;
  });
  return members;
}

void find_reached(std::span<const Box> boxes, const Clouds& centres, const double* squared_radii,
                  std::int8_t* reached) {
  std::ranges::fill(reached, reached + boxes.size(), 0);
  Box all = Box::empty();
  for (const Box& box : boxes) all.add(box);
  std::vector<std::pair<Point, double>> balls;
  for_each_point(centres, [&](int row, const Point& centre) {
    if (all.gap(centre) <= squared_radii[row]) balls.emplace_back(centre, squared_radii[row]);
  });
  // Neighbouring balls rule a box out together.
  constexpr std::size_t group_size = 32;
  for (std::size_t first = 0; first < balls.size(); first += group_size) {
    cpu::check_interrupt();
    const auto group = std::span(balls).subspan(first, std::min(group_size, balls.size() - first));
    Box around = Box::empty();
    double most = 0;
    for (const auto& [centre, limit] : group) {
      around.add(centre);
      most = std::max(most, limit);
    }
    for (std::size_t i = 0; i < boxes.size(); ++i) {
      const Box& box = boxes[i];
      if (reached[i] != 0 || box.gap(around.nearest(box.low)) > most) continue;
      reached[i] = std::ranges::any_of(
          group, [&](const auto& ball) { return box.gap(ball.first) <= ball.second; });
    }
  }
}

void find_firsts(const Clouds& points, std::int8_t* firsts) {
  const Cloud cloud = points.batch.cloud(0);
  const int bits = static_cast<int>(std::bit_width(2U * cloud.size + 1));
  std::vector<int> table(std::size_t{1} << bits, -1);
  for_each_point(points, [&](int row, const Point& point) {
    u64 hash = 0;
    // Adding 0 makes both zeros alike.
    for (const double value : {point.x + 0.0, point.y + 0.0, point.z + 0.0}) {
      hash ^= std::bit_cast<u64>(value);
      hash = (hash ^ hash >> 32) * 0x9e3779b97f4a7c15;
    }
    for (std::size_t slot = hash >> (64 - bits);; slot = (slot + 1) & (table.size() - 1)) {
      firsts[row] = table[slot] < 0 ? 1 : 0;
      if (table[slot] < 0) {
        table[slot] = row;
        return;
      }
      const Point known = points.point<double, double>(cloud, table[slot]);
      if (known.x == point.x && known.y == point.y && known.z == point.z) return;
    }
  });
}

}  // namespace vicino::survey
