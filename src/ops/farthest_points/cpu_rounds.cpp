// Exact farthest-point sampling in rounds, which docs/internals/sampling.md explains. Each round
// takes all the safe points among the leaves' peaks, and a sort by rank restores the serial order.
#include <algorithm>

#include "cpu/parallel.hpp"
#include "ops/farthest_points/cpu_field.hpp"

namespace vicino::cpu {
namespace {

using namespace kernels;

template <class T>
void prefetch(const T& object) {
  for (std::size_t at = 0; at < sizeof(T); at += 64) {
    __builtin_prefetch(reinterpret_cast<const char*>(&object) + at);
  }
}

template <class Scalar>
class Rounds {
 public:
  Rounds(DistanceField<Scalar>& field, Scalar floor, int threads)
      : field_(field), floor_(floor), threads_(threads), mail_(threads) {
    for (Mail& mail : mail_) mail.visits.resize(owners());
  }

  void run(int first_place, std::span<int> out) {
    post(0, {0, 0, first_place, field_.points.point(first_place)}, mail_[0]);
    update_all();
    std::vector<std::size_t> ends{0};  // between two, the settled samples are still to be sorted
    while (settled_.size() < out.size()) {
      list_peaks();
      settle(list_.empty() ? Neighbour<Scalar>::within_all() : std::ranges::min(list_, ahead).peak);
      ends.push_back(settled_.size());
      if (list_.empty()) break;
      parallel_for(static_cast<int>(groups_.size()), threads_,
                   [&](int group, int thread) { take_safe(group, mail_[thread]); });
      update_all();
      for (Mail& mail : mail_) {
        pending_.insert(pending_.end(), mail.taken.begin(), mail.taken.end());
        mail.taken.clear();
      }
    }
    parallel_for(static_cast<int>(ends.size()) - 1, threads_, [&](int round, int) {
      std::sort(settled_.begin() + ends[round], settled_.begin() + ends[round + 1],
                [](const auto& a, const auto& b) { return a.farther_than(b); });
    });
    for (std::size_t i = 0; i < std::min(out.size(), settled_.size()); ++i) {
      out[i] = settled_[i].index;
    }
  }

 private:
  struct Leaf {
    typename DistanceField<Scalar>::Peak peak;
    int node;
    int child;
    Box<Scalar> box;
  };

  struct Group : Boxes<Scalar> {
    Scalar distances[fan_out];
  };

  struct Visit {
    int node;
    int child;
    int place;
    Point<Scalar> sample;
  };

  // What one thread found in a round.
  struct alignas(64) Mail {
    std::vector<Leaf> listed;
    std::vector<Neighbour<Scalar>> taken;
    std::vector<std::vector<Visit>> visits;  // by the node's owner
  };

  static constexpr auto ahead = [](const Leaf& a, const Leaf& b) {
    return a.peak.farther_than(b.peak);
  };

  int owners() const { return 2 * threads_; }

  // Leaves in a round. Fewer have fewer unsafe peaks, and stay in the cache; more need fewer
  // rounds.
  std::size_t wanted() const { return std::clamp(32 * threads_, 128, 512); }

  // Lists the leaves whose peaks rank highest, or none if sampling is over. Any threshold is right.
  // It falls in steps that keep the list about as long as wanted.
  void list_peaks() {
    list_.clear();
    for (Scalar highest = infinity<Scalar>(); list_.empty() && highest > floor_;) {
      threshold_ = std::min(threshold_, highest) * (1 - step_);
      parallel_for(field_.tree.nodes[0].children, threads_,
                   [&](int child, int thread) { list_child(0, child, mail_[thread].listed); });
      highest = std::ranges::max(field_.peaks[0].distances);
      for (Mail& mail : mail_) {
        list_.insert(list_.end(), mail.listed.begin(), mail.listed.end());
        mail.listed.clear();
      }
    }
    const auto change =
        std::clamp(static_cast<Scalar>(wanted()) / (list_.size() + 1), Scalar{0.5}, Scalar{1.5});
    step_ = std::clamp<Scalar>(step_ * change, 1e-4, 0.25);
    if (list_.size() > wanted() * 3 / 2) {
      std::ranges::nth_element(list_, list_.begin() + wanted(), ahead);
      threshold_ = list_[wanted()].peak.distance;
      list_.resize(wanted());
    }
    groups_.resize(ceil_div<std::size_t>(list_.size(), fan_out));
    for (std::size_t i = 0; i < groups_.size() * fan_out; ++i) {
      Group& group = groups_[i / fan_out];
      group.distances[i % fan_out] = i < list_.size() ? list_[i].peak.distance : -1;
      if (i < list_.size()) group.set(i % fan_out, list_[i].box);
    }
  }

  // Above the leaves a distance is only a bound, at first NaN, which this lowers where it passes.
  void list_child(int node, int child, std::vector<Leaf>& list) {
    auto& peaks = field_.peaks[node];
    Scalar& distance = peaks.distances[child];
    if (distance < threshold_ || distance <= floor_) return;
    const auto& shape = field_.tree.nodes[node];
    if (peaks.leaves[child] >= 0) return list.push_back({peaks[child], node, child, shape[child]});
    const int below = shape.nodes[child];
    const Scalar* inner = field_.peaks[below].distances;
    u32 high = 0;
    for (int i = 0; i < fan_out; ++i) high |= u32{!(inner[i] < threshold_)} << i;
    for (u32 left = high; left != 0; left &= left - 1) {
      const int next = field_.tree.nodes[below].nodes[std::countr_zero(left)];
      if (next == 0) continue;
      prefetch(field_.peaks[next]);
      prefetch(field_.tree.nodes[next]);
    }
    for (; high != 0; high &= high - 1) list_child(below, std::countr_zero(high), list);
    distance = std::ranges::max(field_.peaks[below].distances);
  }

  // The samples ahead of every point that is left have their final places.
  void settle(const Neighbour<Scalar>& best_left) {
    const auto ready = std::ranges::partition(
        pending_, [&](const auto& sample) { return !sample.farther_than(best_left); });
    settled_.insert(settled_.end(), ready.begin(), ready.end());
    pending_.erase(ready.begin(), ready.end());
  }

  // A box stands for all of its points, and its peak for their distances.
  bool is_safe(const Leaf& leaf, const Point<Scalar>& point) const {
    for (std::size_t g = 0; g < groups_.size(); ++g) {
      u32 near = field_.loops.boxes_nearer(groups_[g], point, groups_[g].distances);
      for (; near != 0; near &= near - 1) {
        if (ahead(list_[g * fan_out + std::countr_zero(near)], leaf)) return false;
      }
    }
    return true;
  }

  void take_safe(std::size_t group, Mail& mail) const {
    for (std::size_t i = group * fan_out; i < std::min(list_.size(), (group + 1) * fan_out); ++i) {
      const Leaf& leaf = list_[i];
      const Visit visit{leaf.node, leaf.child, leaf.peak.place,
                        field_.points.point(leaf.peak.place)};
      if (!is_safe(leaf, visit.sample)) continue;
      mail.taken.push_back(leaf.peak);
      // At distance 0 it reaches no leaf, but must still be marked in its own.
      leaf.peak.distance > 0 ? post(0, visit, mail)
                             : mail.visits[visit.node % owners()].push_back(visit);
    }
  }

  void post(int node, const Visit& visit, Mail& mail) const {
    for (u32 left = field_.reached(node, {visit.sample}); left != 0; left &= left - 1) {
      const int child = std::countr_zero(left);
      if (field_.peaks[node].leaves[child] >= 0) {
        mail.visits[node % owners()].push_back({node, child, visit.place, visit.sample});
      } else {
        post(field_.tree.nodes[node].nodes[child], visit, mail);
      }
    }
  }

  void update_all() {
    parallel_for(owners(), threads_, [&](int owner, int) {
      for (Mail& mail : mail_) {
        for (const auto& [node, child, place, sample] : mail.visits[owner]) {
          field_.approach(node, child, place, {sample});
        }
        mail.visits[owner].clear();
      }
    });
  }

  DistanceField<Scalar>& field_;
  Scalar floor_;
  int threads_;
  Scalar threshold_ = infinity<Scalar>();
  Scalar step_ = 0.25;
  std::vector<Leaf> list_;
  std::vector<Group> groups_;
  std::vector<Mail> mail_;
  std::vector<Neighbour<Scalar>> pending_, settled_;
};

}  // namespace

template <class Scalar>
void sample_in_rounds(DistanceField<Scalar>& field, int first_place, Scalar floor,
                      std::span<int> out, int threads) {
  Rounds(field, floor, threads).run(first_place, out.subspan(1));
}

template void sample_in_rounds(DistanceField<float>&, int, float, std::span<int>, int);
template void sample_in_rounds(DistanceField<double>&, int, double, std::span<int>, int);

}  // namespace vicino::cpu
