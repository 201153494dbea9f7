#include "points/kd_tree.hpp"

#include <array>
#include <bit>
#include <limits>
#include <utility>

#include "points/cpu_rows.hpp"

namespace vicino::cpu {
namespace {

using namespace kernels;

constexpr int most_cuts = 8;
constexpr int deepest_cut = 32;  // bounds the recursion

// A point while it is being sorted. Coordinates past its own are zeros.
template <class Scalar, int width>
struct alignas(16) Item {
  std::array<Scalar, width> at;
  int row;
};

template <class Scalar, int width>
struct Extent {
  std::array<Scalar, width> low, high;

  Extent() {
    low.fill(infinity<Scalar>());
    high.fill(-infinity<Scalar>());
  }

  void add(const std::array<Scalar, width>& from, const std::array<Scalar, width>& to) {
    VICINO_UNROLL
    for (int axis = 0; axis < width; ++axis) {
      low[axis] = lesser(low[axis], from[axis]);
      high[axis] = greater(high[axis], to[axis]);
    }
  }

  // As far as squared distances can tell.
  bool is_a_point() const {
    return std::ranges::equal(low, high, [](Scalar a, Scalar b) { return (b - a) * (b - a) == 0; });
  }

  Box<Scalar> xyz() const { return {{low[0], low[1], low[2]}, {high[0], high[1], high[2]}}; }
};

// Halves a box up to eight times, each time across its cells' longest side, and numbers the cells
// in that order. Coordinates are halved, so that their differences cannot overflow.
template <class Scalar, int width>
class Cells {
 public:
  Cells(const Extent<Scalar, width>& box, int cuts) {
    std::array<Scalar, width> sides;
    for (int axis = 0; axis < width; ++axis) sides[axis] = box.high[axis] / 2 - box.low[axis] / 2;
    std::array<Slices*, width> of_axis{};
    for (int axis = 0; axis < width && is_xyz; ++axis) of_axis[axis] = &axes_[used_++];
    for (int cut = cuts - 1; cut >= 0; --cut) {
      const auto axis = std::ranges::max_element(sides) - sides.begin();
      if (of_axis[axis] == nullptr) of_axis[axis] = &axes_[used_++];
      Slices& slices = *of_axis[axis];
      for (int slice = 2 * slices.count - 1; slice >= 0; --slice) {
        slices.bits[slice] = slices.bits[slice / 2] | (slice % 2) << cut;
      }
      slices.count *= 2;
      sides[axis] /= 2;
    }
    for (int axis = 0; axis < width; ++axis) {
      if (of_axis[axis] == nullptr) continue;
      Slices& slices = *of_axis[axis];
      slices.axis = axis;
      slices.low = box.low[axis] / 2;
      slices.last = static_cast<Scalar>(slices.count - 1);
      slices.scale = std::min(1 / sides[axis], std::numeric_limits<Scalar>::max());
    }
  }

  int operator()(const std::array<Scalar, width>& point) const {
    int cell = 0;
    for (int i = 0; i < (is_xyz ? 3 : used_); ++i) {
      const Slices& slices = axes_[i];
      const Scalar slice = (point[is_xyz ? i : slices.axis] / 2 - slices.low) * slices.scale;
      cell |= slices.bits[static_cast<int>(lesser(slice, slices.last))];
    }
    return cell;
  }

 private:
  // Three axes are read in an unrolled loop. Of more, only those that were cut are read.
  static constexpr bool is_xyz = width == 3;

  struct Slices {
    int axis = 0;
    int count = 1;
    Scalar low{}, scale{}, last{};
    std::array<unsigned char, 1 << most_cuts> bits{};
  };

  std::array<Slices, std::min(width, most_cuts)> axes_;
  int used_ = 0;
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
template <class Scalar, int width>
class Builder {
 public:
  using Node = TreeNode<Scalar>;
  using Record = Item<Scalar, width>;
  using Box = Extent<Scalar, width>;

  // One thread's records of a node.
  struct Share {
    Run run;
    Box box{};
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
        buffers_{Buffer<Record>(rows), Buffer<Record>(rows)},
        cells_(rows),
        leaf_size_(leaf_size) {}

  Record* records(int depth) const { return buffers_[depth % 2].data(); }

  static std::vector<Share> shares_of(Run run, int threads) {
    std::vector<Share> shares(threads);
    const auto bound = [&](i64 i) { return run.begin + int((run.end - run.begin) * i / threads); };
    for (int i = 0; i < threads; ++i) shares[i].run = {bound(i), bound(i + 1)};
    return shares;
  }

  // Makes a node of the shares' records, which get the places from `begin` on.
  Node split(std::span<Share> shares, int begin, int depth, Box& box) {
    const Record* from = records(depth);
    each_part(shares, [&](Share& share, Run part) {
      const Box some = box_of(from, part);
      share.box.add(some.low, some.high);
    });
    box = Box();
    int size = 0;
    for (const Share& share : shares) {
      box.add(share.box.low, share.box.high);
      size += share.run.end - share.run.begin;
    }

    const int cuts = std::min<int>(std::bit_width<unsigned>(size / leaf_size_) + 2, most_cuts);
    const auto count_cells = [&](auto cell_of) {
      each_part(shares, [&](Share& share, Run part) {
        unsigned char* cells = cells_.data();
        const auto copy = cell_of;  // which stores of bytes cannot alias
        for (int i = part.begin; i < part.end; ++i) {
          ++share.counts[cells[i] = copy(i, from[i].at)];
        }
      });
    };
    if (depth >= deepest_cut || box.is_a_point()) {
      // Equal points cannot be cut, and are divided by their indices.
      const int first = shares.front().run.begin;
      const i64 span = shares.back().run.end - first;
      count_cells([=](int i, const auto&) { return (i64{i - first} << cuts) / span; });
    } else {
      count_cells([cells = Cells<Scalar, width>(box, cuts)](int, const auto& point) {
        return cells(point);
      });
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

    Record* to = records(depth + 1);
    each_part(shares, [&](Share& share, Run part) {
      std::array next = share.next;
      const unsigned char* cells = cells_.data();
      for (int i = part.begin; i < part.end; ++i) to[next[child_of[cells[i]]]++] = from[i];
      share.next = next;
    });
    for (int child = 0; child < node.children; ++child) {
      node.lowest[child] = to[node.first[child]].row;
    }
    return node;
  }

  // Builds a child and all below it, at the end of `nodes`. Returns its box.
  Box finish(Run run, int depth, std::vector<Node>& nodes) {
    if (is_leaf(run)) return store_leaf(run, depth);
    Share share{run};
    Box box;
    const std::size_t number = nodes.size();
    nodes.push_back(split({&share, 1}, run.begin, depth, box));
    for (int child = 0; child < nodes[number].children; ++child) {
      const Run child_run = nodes[number].run(child);
      nodes[number].nodes[child] = is_leaf(child_run) ? 0 : static_cast<int>(nodes.size());
      const Box inner = finish(child_run, depth + 1, nodes);
      nodes[number].set(child, inner.xyz());
    }
    return box;
  }

  // All threads split the large subtrees together. Then one thread builds each small one.
  void build(std::span<Share> shares, int threads) {
    std::vector<Node>& nodes = tree_.nodes;
    std::vector<Subtree> subtrees;
    const auto add_node = [&](std::span<Share> run_shares, int begin, int depth) {
      Box box;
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
      const Box box = add_node(run_shares, run.begin, subtree.depth);
      nodes[subtree.parent].set(subtree.child, box.xyz());
    }

    std::vector<std::vector<Node>> branches(small.size());
    parallel_for(static_cast<int>(small.size()), threads, [&](int task, int) {
      const auto [parent, child, depth] = small[task];
      nodes[parent].set(child, finish(nodes[parent].run(child), depth, branches[task]).xyz());
    });
    graft(small, branches);
  }

 private:
  bool is_leaf(Run run) const { return run.end - run.begin <= leaf_size_; }

  // Calls `work(share, part of its run)`, with a thread for each share. Parts are short, since an
  // interrupt is noticed only between them.
  template <class Work>
  static void each_part(std::span<Share> shares, Work work) {
    const auto in_parts = [&](Share& share) {
      for (int begin = share.run.begin; begin < share.run.end;) {
        const int length = std::min(share.run.end - begin, 1 << 16);
        if (length > 4096) check_interrupt();
        work(share, Run{begin, begin + length});
        begin += length;
      }
    };
    const auto count = static_cast<int>(shares.size());
    if (count == 1) return in_parts(shares[0]);
    parallel_for(count, count, [&](int task, int) { in_parts(shares[task]); });
  }

  static Box box_of(const Record* records, Run run) {
    Box box;
    for (int i = run.begin; i < run.end; ++i) box.add(records[i].at, records[i].at);
    return box;
  }

  Box store_leaf(Run run, int depth) {
    const Record* from = records(depth);
    for (int i = run.begin; i < run.end; ++i) {
      tree_.x[i] = from[i].at[0];
      tree_.y[i] = from[i].at[1];
      tree_.z[i] = from[i].at[2];
      tree_.indices[i] = from[i].row;
    }
    for (int axis = 3; axis < std::min(width, 3 + tree_.further_axes); ++axis) {
      Scalar* column = tree_.further_column(axis - 3);
      for (int i = run.begin; i < run.end; ++i) column[i] = from[i].at[axis];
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
  std::array<Buffer<Record>, 2> buffers_;
  Buffer<unsigned char> cells_;
  int leaf_size_;
};

template <class Scalar, int width>
void sort_into(KdTree<Scalar>& tree, const kernels::Clouds& clouds, Type type, const Cloud& cloud,
               int leaf_size, int threads) {
  Builder<Scalar, width> builder(tree, cloud.size, leaf_size);
  std::vector shares = builder.shares_of({0, cloud.size}, threads);
  parallel_for(threads, threads, [&](int task, int) {
    Run& run = shares[task].run;
    Item<Scalar, width>* next = builder.records(0) + run.begin;
    for_each_row<Scalar>(clouds, type, cloud.first_row + run.begin, cloud.first_row + run.end,
                         [&](const Cloud&, int row, const Point<Scalar>& point) {
                           *next = {{point.x, point.y, point.z}, row - cloud.first_row};
                           bool valid = point.valid();
                           if constexpr (width > 3) {
                             valid &= read_further(clouds, type, cloud, next->row, &next->at[3]);
                           }
                           if (valid) ++next;
                         });
    run.end = static_cast<int>(next - builder.records(0));
  });
  for (const auto& share : shares) tree.size += share.run.end - share.run.begin;
  if (tree.size > 0) builder.build(shares, threads);
}

}  // namespace

template <class Scalar>
KdTree<Scalar>::KdTree(const kernels::Clouds& clouds, Type type, const Cloud& cloud, int leaf_size,
                       int threads)
    : further_axes(std::max(clouds.axes - 3, 0)),
      x(cloud.size + vector_slack),
      y(cloud.size + vector_slack),
      z(cloud.size + vector_slack),
      indices(cloud.size + vector_slack),
      // An odd number of cache lines, so that the columns fall into different sets of the cache.
      pitch_(round_up(cloud.size + vector_slack, 32) + 64 / sizeof(Scalar)) {
  threads = std::min(threads, threads_for(cloud.size, 2048));
  if (further_axes > 0) further_ = Buffer<Scalar>(further_axes * pitch_);
  const auto sort = clouds.axes <= 3   ? sort_into<Scalar, 3>
                    : clouds.axes <= 7 ? sort_into<Scalar, 7>
                                       : sort_into<Scalar, tree_axes>;
  sort(*this, clouds, type, cloud, leaf_size, threads);
  for (Scalar* axis : {x.data(), y.data(), z.data()}) std::fill_n(axis + size, vector_slack, 0);
  for (int number = 0; number < std::ssize(nodes); ++number) {
    for (int child = 0; child < nodes[number].children; ++child) {
      if (const int below = nodes[number].nodes[child]; below != 0) {
        nodes[below].parent = number;
        nodes[below].slot = child;
      }
    }
  }

  further_lows_.resize(further_axes * nodes.size());
  further_highs_.resize(further_axes * nodes.size());
  parallel_for(further_axes, std::clamp(further_axes, 1, threads), [&](int axis, int) {
    Scalar* column = further_column(axis);
    std::fill_n(column + size, vector_slack, 0);
    summarize(
        column, infinity<Scalar>(), [](Scalar a, Scalar b) { return lesser(a, b); },
        further_lows_.data() + axis * nodes.size());
    summarize(
        column, -infinity<Scalar>(), [](Scalar a, Scalar b) { return greater(a, b); },
        further_highs_.data() + axis * nodes.size());
  });
}

template struct KdTree<float>;
template struct KdTree<double>;

}  // namespace vicino::cpu
