#include "points/kd_tree.hpp"

#include <array>
#include <bit>
#include <limits>
#include <utility>

#include "index/sort_params.hpp"
#include "points/cpu_rows.hpp"

namespace vicino::cpu {
namespace {

using namespace kernels;

constexpr int most_cuts = 8;
constexpr int deepest_cut = 32;  // bounds the recursion

// Halves a box up to eight times, each time across its cells' longest side, and numbers the cells
// in that order. Coordinates are halved, so that their differences cannot overflow.
template <class Scalar>
class Cells {
 public:
  Cells(const Box<Scalar>& box, int cuts) {
    const std::array high{box.high.x / 2, box.high.y / 2, box.high.z / 2};
    low_ = {box.low.x / 2, box.low.y / 2, box.low.z / 2};
    std::array sides{high[0] - low_[0], high[1] - low_[1], high[2] - low_[2]};
    std::array<int, 3> slices{1, 1, 1};
    for (int cut = cuts - 1; cut >= 0; --cut) {
      const auto axis = std::ranges::max_element(sides) - sides.begin();
      auto& bits = bits_[axis];
      for (int slice = 2 * slices[axis] - 1; slice >= 0; --slice) {
        bits[slice] = bits[slice / 2] | (slice % 2) << cut;
      }
      slices[axis] *= 2;
      sides[axis] /= 2;
    }
    for (int axis = 0; axis < 3; ++axis) {
      last_[axis] = static_cast<Scalar>(slices[axis] - 1);
      scale_[axis] = std::min(1 / sides[axis], std::numeric_limits<Scalar>::max());
    }
  }

  int operator()(const Point<Scalar>& point) const {
    return along(0, point.x) | along(1, point.y) | along(2, point.z);
  }

 private:
  int along(int axis, Scalar coordinate) const {
    const Scalar slice = (coordinate / 2 - low_[axis]) * scale_[axis];
    return bits_[axis][static_cast<int>(lesser(slice, last_[axis]))];
  }

  std::array<Scalar, 3> low_, scale_, last_;
  std::array<std::array<unsigned char, 1 << most_cuts>, 3> bits_{};
};

// The first cell of each child, and the end of the last. The fullest range of cells is halved,
// until there are enough or all fit in a leaf. `before[cell]` points come before a cell.
int choose_children(const int* before, int cuts, int leaf_size, int* bounds) {
  std::array<Run, fan_out> ranges{Run{0, 1 << cuts}};
  int count = 1;
  while (count < fan_out) {
    int fullest = -1;
    int most = leaf_size;
    for (int i = 0; i < count; ++i) {
      const int size = before[ranges[i].end] - before[ranges[i].begin];
      if (size <= most || ranges[i].end - ranges[i].begin == 1) continue;
      fullest = i;
      most = size;
    }
    if (fullest < 0) break;
    Run& range = ranges[fullest];
    const int middle = (range.begin + range.end) / 2;
    if (before[middle] == before[range.begin]) {
      range.begin = middle;
    } else if (const int end = std::exchange(range.end, middle); before[middle] < before[end]) {
      ranges[count++] = {middle, end};
    }
  }
  for (int i = 0; i < count; ++i) bounds[i] = ranges[i].begin;
  std::sort(bounds, bounds + count);
  bounds[count] = 1 << cuts;
  return count;
}

// Each level deals its records from one buffer to the other, and keeps their order.
template <class Scalar>
class Builder {
 public:
  using Node = typename KdTree<Scalar>::Node;

  // One thread's records of a node.
  struct Share {
    Run run;
    Box<Scalar> box{};
    std::array<int, 1 << most_cuts> counts{};
    std::array<int, fan_out> next{};
  };

  // A child that is still to be built.
  struct Subtree {
    int parent;
    int child;
    int depth;
  };

  Builder(KdTree<Scalar>& tree, int rows, int leaf_size)
      : tree_(tree),
        buffers_{Buffer<Record<Scalar>>(rows), Buffer<Record<Scalar>>(rows)},
        cells_(rows),
        leaf_size_(leaf_size) {}

  Record<Scalar>* records(int depth) const { return buffers_[depth % 2].data(); }

  static std::vector<Share> shares_of(Run run, int threads) {
    std::vector<Share> shares(threads);
    const auto bound = [&](i64 i) { return run.begin + int((run.end - run.begin) * i / threads); };
    for (int i = 0; i < threads; ++i) shares[i].run = {bound(i), bound(i + 1)};
    return shares;
  }

  // Makes a node of the shares' records, which get the places from `begin` on.
  Node split(std::span<Share> shares, int begin, int depth, Box<Scalar>& box) {
    const Record<Scalar>* from = records(depth);
    const auto each = [&](auto work) {
      const auto count = static_cast<int>(shares.size());
      if (count == 1) return work(shares[0]);
      parallel_for(count, count, [&](int task, int) { work(shares[task]); });
    };
    each([&](Share& share) { share.box = box_of(from, share.run); });
    box = Box<Scalar>::empty();
    int size = 0;
    for (const Share& share : shares) {
      box.add(share.box);
      size += share.run.end - share.run.begin;
    }
    if (size > 4096) check_interrupt();

    const int cuts = std::min<int>(std::bit_width<unsigned>(size / leaf_size_) + 2, most_cuts);
    const auto count_cells = [&](auto cell_of) {
      each([&](Share& share) {
        unsigned char* cells = cells_.data();
        const auto copy = cell_of;  // which stores of bytes cannot alias
        for (int i = share.run.begin, end = share.run.end; i < end; ++i) {
          ++share.counts[cells[i] = copy(i, from[i].point)];
        }
      });
    };
    if (depth >= deepest_cut || squared_distance(box.low, box.high) == 0) {
      // Equal points cannot be cut, and are divided by their indices.
      const int first = shares.front().run.begin;
      const i64 span = shares.back().run.end - first;
      count_cells([=](int i, const auto&) { return (i64{i - first} << cuts) / span; });
    } else {
      count_cells([cells = Cells(box, cuts)](int, const auto& point) { return cells(point); });
    }

    std::array<int, (1 << most_cuts) + 1> before;
    before[0] = begin;
    for (int cell = 0; cell < 1 << cuts; ++cell) {
      before[cell + 1] = before[cell];
      for (const Share& share : shares) before[cell + 1] += share.counts[cell];
    }
    std::array<int, fan_out + 1> bounds;
    std::array<unsigned char, 1 << most_cuts> child_of;
    Node node{};
    node.children = choose_children(before.data(), cuts, leaf_size_, bounds.data());
    for (int child = 0; child < node.children; ++child) {
      std::fill(&child_of[bounds[child]], child_of.data() + bounds[child + 1], child);
      int place = node.first[child] = before[bounds[child]];
      for (Share& share : shares) {
        share.next[child] = place;
        for (int cell = bounds[child]; cell < bounds[child + 1]; ++cell)
          place += share.counts[cell];
      }
    }
    node.first[node.children] = begin + size;

    Record<Scalar>* to = records(depth + 1);
    each([&](const Share& share) {
      std::array next = share.next;
      const unsigned char* cells = cells_.data();
      for (int i = share.run.begin, end = share.run.end; i < end; ++i) {
        to[next[child_of[cells[i]]]++] = from[i];
      }
    });
    for (int child = 0; child < node.children; ++child) {
      node.lowest[child] = to[node.first[child]].row;
    }
    return node;
  }

  // Builds a child and all below it, at the end of `nodes`. Returns its box.
  Box<Scalar> finish(Run run, int depth, std::vector<Node>& nodes) {
    if (is_leaf(run)) return store_leaf(run, depth);
    Share share{run};
    Box<Scalar> box;
    const std::size_t number = nodes.size();
    nodes.push_back(split({&share, 1}, run.begin, depth, box));
    for (int child = 0; child < nodes[number].children; ++child) {
      const Run child_run = nodes[number].run(child);
      nodes[number].nodes[child] = is_leaf(child_run) ? 0 : static_cast<int>(nodes.size());
      const Box<Scalar> inner = finish(child_run, depth + 1, nodes);
      nodes[number].set(child, inner);
    }
    return box;
  }

  // All threads split the large subtrees together. Then one thread builds each small one.
  void build(std::span<Share> shares, int threads) {
    std::vector<Node>& nodes = tree_.nodes;
    std::vector<Subtree> subtrees;
    const auto add_node = [&](std::span<Share> run_shares, int begin, int depth) {
      Box<Scalar> box;
      nodes.push_back(split(run_shares, begin, depth, box));
      for (int child = 0; child < nodes.back().children; ++child) {
        subtrees.push_back({static_cast<int>(nodes.size()) - 1, child, depth + 1});
      }
      return box;
    };
    add_node(shares, 0, 0);
    std::vector<Subtree> small;
    while (!subtrees.empty()) {
      const Subtree subtree = subtrees.back();
      subtrees.pop_back();
      const Run run = nodes[subtree.parent].run(subtree.child);
      if (threads == 1 || run.end - run.begin <= std::max(tree_.size / (3 * threads), 16384)) {
        small.push_back(subtree);
        continue;
      }
      nodes[subtree.parent].nodes[subtree.child] = static_cast<int>(nodes.size());
      std::vector run_shares = shares_of(run, threads);
      const Box<Scalar> box = add_node(run_shares, run.begin, subtree.depth);
      nodes[subtree.parent].set(subtree.child, box);
    }

    std::vector<std::vector<Node>> branches(small.size());
    parallel_for(static_cast<int>(small.size()), threads, [&](int task, int) {
      const auto [parent, child, depth] = small[task];
      nodes[parent].set(child, finish(nodes[parent].run(child), depth, branches[task]));
    });
    graft(small, branches);
  }

 private:
  bool is_leaf(Run run) const { return run.end - run.begin <= leaf_size_; }

  static Box<Scalar> box_of(const Record<Scalar>* records, Run run) {
    Box<Scalar> box = Box<Scalar>::empty();
    for (int i = run.begin; i < run.end; ++i) box.add(records[i].point);
    return box;
  }

  Box<Scalar> store_leaf(Run run, int depth) {
    const Record<Scalar>* from = records(depth);
    for (int i = run.begin; i < run.end; ++i) {
      tree_.x[i] = from[i].point.x;
      tree_.y[i] = from[i].point.y;
      tree_.z[i] = from[i].point.z;
      tree_.indices[i] = from[i].row;
    }
    return box_of(from, run);
  }

  void graft(const std::vector<Subtree>& subtrees, const std::vector<std::vector<Node>>& branches) {
    std::vector<Node>& nodes = tree_.nodes;
    std::size_t total = nodes.size();
    for (const auto& branch : branches) total += branch.size();
    nodes.reserve(total);
    for (std::size_t i = 0; i < subtrees.size(); ++i) {
      const auto root = static_cast<int>(nodes.size());
      if (!branches[i].empty()) nodes[subtrees[i].parent].nodes[subtrees[i].child] = root;
      for (const Node& node : branches[i]) {
        for (int& number : nodes.emplace_back(node).nodes) number += number == 0 ? 0 : root;
      }
    }
  }

  KdTree<Scalar>& tree_;
  std::array<Buffer<Record<Scalar>>, 2> buffers_;
  Buffer<unsigned char> cells_;
  int leaf_size_;
};

}  // namespace

template <class Scalar>
KdTree<Scalar>::KdTree(const kernels::Clouds& clouds, Type type, const Cloud& cloud, int leaf_size,
                       int threads)
    : x(cloud.size + vector_slack),
      y(cloud.size + vector_slack),
      z(cloud.size + vector_slack),
      indices(cloud.size + vector_slack) {
  threads = std::min(threads, threads_for(cloud.size, 2048));
  Builder<Scalar> builder(*this, cloud.size, leaf_size);
  std::vector shares = builder.shares_of({0, cloud.size}, threads);
  parallel_for(threads, threads, [&](int task, int) {
    Run& run = shares[task].run;
    Record<Scalar>* next = builder.records(0) + run.begin;
    for_each_row<Scalar>(clouds, type, cloud.first_row + run.begin, cloud.first_row + run.end,
                         [&](const Cloud&, int row, const Point<Scalar>& point) {
                           if (point.valid()) *next++ = {point, row - cloud.first_row};
                         });
    run.end = static_cast<int>(next - builder.records(0));
  });
  for (const auto& share : shares) size += share.run.end - share.run.begin;
  for (Scalar* axis : {x.data(), y.data(), z.data()}) std::fill_n(axis + size, vector_slack, 0);
  if (size > 0) builder.build(shares, threads);
}

template struct KdTree<float>;
template struct KdTree<double>;

}  // namespace vicino::cpu
