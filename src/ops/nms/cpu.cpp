// The greedy loop, which looks for a box's rivals in a tree of the boxes that it has kept.
#include <utility>

#include "cpu/parallel.hpp"
#include "ops/nms/nms.hpp"
#include "ptx/word.hpp"

namespace vicino {
namespace {

using namespace kernels;

constexpr int fan_out = 16;

// The items whose keys are not `dropped`, by rising key and then by number.
template <class KeyOf>
std::vector<int> sorted_by(int count, KeyOf key_of) {
  std::vector<std::pair<u64, int>> keys;
  keys.reserve(count);
  for (int item = 0; item < count; ++item) {
    if (const u64 key = key_of(item); key != NmsProblem::dropped) keys.emplace_back(key, item);
  }
  std::ranges::sort(keys);
  std::vector<int> items(keys.size());
  std::ranges::transform(keys, items.begin(), &std::pair<u64, int>::second);
  return items;
}

// Every box has its leaf from the start, in Morton order. Extents cover only the kept ones.
class KeptBoxes {
 public:
  explicit KeptBoxes(const std::vector<Disc>& ranked) : places_(ranked.size()) {
    const auto count = static_cast<int>(ranked.size());
    const std::vector<int> order = sorted_by(count, [&](int i) { return morton_key(ranked[i]); });
    for (int place = 0; place < count; ++place) places_[order[place]] = place;
    for (int nodes = count; levels_.empty() || nodes > 1;)
      levels_.emplace_back(nodes = std::max(1, ceil_div(nodes, fan_out)));
  }

  // Ranks must rise from call to call.
  void add(int rank, const Rectangle& extent) {
    for (int place = places_[rank]; std::vector<Node>& level : levels_) {
      level[place / fan_out].cover(place % fan_out, extent, rank);
      place /= fan_out;
    }
  }

  // Whether `test(rank)` is true for one that meets the extent, and has a rank of `since` or more.
  template <class Test>
  bool any(const Rectangle& extent, int since, const Test& test, int depth = 0,
           int index = 0) const {
    const auto level = static_cast<int>(levels_.size()) - 1 - depth;
    const Node& node = levels_[level][index];
    for (u32 children = node.meeting(extent, since); children != 0; children &= children - 1) {
      const int child = lowest_bit(children);
      if (level == 0 ? test(node.ends[child] - 1)
                     : any(extent, since, test, depth + 1, index * fan_out + child))
        return true;
    }
    return false;
  }

 private:
  struct Node {
    float low_x[fan_out]{}, low_y[fan_out]{}, high_x[fan_out]{}, high_y[fan_out]{};
    int ends[fan_out]{};  // one past the highest rank under each child, or 0 if there is none

    void cover(int i, const Rectangle& extent, int rank) {
      const bool is_first = std::exchange(ends[i], rank + 1) == 0;
      low_x[i] = is_first ? extent.low_x : lesser(low_x[i], extent.low_x);
      low_y[i] = is_first ? extent.low_y : lesser(low_y[i], extent.low_y);
      high_x[i] = is_first ? extent.high_x : greater(high_x[i], extent.high_x);
      high_y[i] = is_first ? extent.high_y : greater(high_y[i], extent.high_y);
    }

    u32 meeting(const Rectangle& extent, int since) const {
      static constexpr auto bits = [] {
        std::array<u32, fan_out> all{};
        for (int i = 0; i < fan_out; ++i) all[i] = 1U << i;
        return all;
      }();
      u32 mask = 0;
#pragma omp simd reduction(| : mask)
      for (int i = 0; i < fan_out; ++i) {
        const bool meets = extent.meets({low_x[i], low_y[i], high_x[i], high_y[i]});
        mask |= bits[i] & -static_cast<u32>(meets & (ends[i] > since));
      }
      return mask;
    }
  };

  std::vector<int> places_;                // by rank
  std::vector<std::vector<Node>> levels_;  // from the leaves up
};

template <class Scalar>
std::vector<int> kept_rows(const NmsProblem& problem) {
  const std::vector<int> rows = sorted_by(problem.count, [&](int i) { return problem.key_of(i); });
  const auto count = static_cast<int>(rows.size());
  std::vector<Disc> discs(count);
  std::vector<Cuboid<Scalar>> boxes(count);
  cpu::parallel_each(count, 8192, [&](int rank) {
    discs[rank] = problem.disc_of(rows[rank]);
    boxes[rank] = problem.boxes.at<Scalar>(rows[rank]);
  });
  KeptBoxes tree(discs);
  const auto has_rival = [&](int rank, int since) {
    return tree.any(Rectangle::of(discs[rank]), since, [&](int other) {
      return discs[rank].meets(discs[other]) &&
             problem.classes.are_alike(rows[rank], rows[other]) &&
             problem.conflict(boxes[other], boxes[rank]);
    });
  };

  // Threads test a batch against the boxes kept before it, and one then settles the rest in order.
  constexpr int batch = 512;
  const bool is_threaded = cpu::threads_for(count, 2 * batch) > 1;
  std::vector<int> kept;
  for (int first = 0; first < count; first += batch) {
    cpu::check_interrupt();
    const int size = std::min(batch, count - first);
    std::array<bool, batch> suppressed{};
    if (is_threaded)
      cpu::parallel_each(size, 32, [&](int i) { suppressed[i] = has_rival(first + i, 0); });
    for (int rank = first; rank < first + size; ++rank) {
      if (suppressed[rank - first] || has_rival(rank, is_threaded ? first : 0)) continue;
      kept.push_back(rows[rank]);
      if (discs[rank].radius > 0) tree.add(rank, Rectangle::of(discs[rank]));
    }
  }
  return kept;
}

}  // namespace

void ops::Nms::on_cpu(Buffers& buffers) const {
  std::vector<int> kept =
      problem.boxes.type == Type::float64 ? kept_rows<double>(problem) : kept_rows<float>(problem);
  const auto needed = static_cast<int>(kept.size());
  *buffers.output<int>(1) = needed;
  kept.resize(capacity.value_or(needed), -1);
  std::ranges::copy(
      kept, capacity ? buffers.output<int>(0) : static_cast<int*>(buffers.allocate(needed)));
}

}  // namespace vicino
