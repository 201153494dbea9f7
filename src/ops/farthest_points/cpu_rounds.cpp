// Exact farthest-point sampling, many samples at a time.
//
// Rank the points by falling distance, then by rising index. A point p is safe if no point q ahead
// of it is nearer to p than q's own distance. No earlier sample can then change p's distance, and
// taking p now changes no point ahead of it. So each round takes all the safe points among the
// leaves' peaks, out of turn, and sorting the samples by rank restores the serial order.
#include <algorithm>

#include "cpu/parallel.hpp"
#include "ops/farthest_points/cpu_field.hpp"

namespace vicino::cpu {
namespace {

using namespace kernels;

template <class Scalar>
class Rounds {
 public:
  Rounds(DistanceField<Scalar>& field, Scalar floor, int threads)
      : field_(field), floor_(floor), threads_(threads), mail_(threads) {
    for (Mail& mail : mail_) mail.visits.resize(owners());
  }

  void run(std::span<int> out) {
    std::vector<std::size_t> ends{0};  // between two, the settled samples are still to be sorted
    while (settled_.size() < out.size()) {
      list_peaks();
      settle(list_.empty() ? Neighbour<Scalar>::within_all() : std::ranges::min(list_, ahead).peak);
      ends.push_back(settled_.size());
      if (list_.empty()) break;
      parallel_for(static_cast<int>(groups_.size()), threads_,
                   [&](int group, int thread) { take_safe(group, mail_[thread]); });
      parallel_for(owners(), threads_, [&](int owner, int) { update(owner); });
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
  static constexpr std::size_t most_listed = 512;

  struct Leaf {
    typename DistanceField<Scalar>::Peak peak;
    int node;
    int child;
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
    std::vector<Neighbour<Scalar>> taken;
    std::vector<std::vector<Visit>> visits;  // by the node's owner
  };

  static constexpr auto ahead = [](const Leaf& a, const Leaf& b) {
    return a.peak.farther_than(b.peak);
  };

  int owners() const { return 2 * threads_; }

  // Lists the leaves whose peaks rank highest, or none if sampling is over. Any threshold is right.
  // It falls in steps that keep the list about full.
  void list_peaks() {
    list_.clear();
    for (Scalar highest = infinity<Scalar>(); list_.empty() && highest > floor_;) {
      threshold_ = std::min(threshold_, highest) * (1 - step_);
      highest = list_below(0);
    }
    if (list_.size() > most_listed) {
      step_ = std::max<Scalar>(step_ / 2, 1e-4);
      std::ranges::nth_element(list_, list_.begin() + most_listed, ahead);
      threshold_ = list_[most_listed].peak.distance;
      list_.resize(most_listed);
    } else if (list_.size() < most_listed * 3 / 4) {
      step_ = std::min<Scalar>(step_ * 1.5, 0.25);
    }
    groups_.resize(ceil_div<std::size_t>(list_.size(), fan_out));
    for (std::size_t i = 0; i < groups_.size() * fan_out; ++i) {
      Group& group = groups_[i / fan_out];
      group.distances[i % fan_out] = i < list_.size() ? list_[i].peak.distance : -1;
      for (int axis = 0; axis < 3 && i < list_.size(); ++axis) {
        const auto& node = field_.tree.nodes[list_[i].node];
        group.low[axis][i % fan_out] = node.low[axis][list_[i].child];
        group.high[axis][i % fan_out] = node.high[axis][list_[i].child];
      }
    }
  }

  // Above the leaves a distance is only a bound, which this lowers where it passes.
  Scalar list_below(int node) {
    auto& peaks = field_.peaks[node];
    Scalar highest = -1;
    for (int child = 0; child < fan_out; ++child) {
      Scalar& distance = peaks.distances[child];
      if (distance >= threshold_ && distance > floor_) {
        if (peaks.leaves[child] >= 0) {
          list_.push_back({peaks[child], node, child});
        } else {
          distance = list_below(field_.tree.nodes[node].nodes[child]);
        }
      }
      highest = greater(highest, distance);
    }
    return highest;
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
      const Visit own{leaf.node, leaf.child, leaf.peak.place, field_.points.point(leaf.peak.place)};
      if (!is_safe(leaf, own.sample)) continue;
      mail.taken.push_back(leaf.peak);
      // At distance 0 it reaches no leaf, but must still be marked in its own.
      leaf.peak.distance > 0 ? post(0, own, mail) : mail.visits[own.node % owners()].push_back(own);
    }
  }

  void post(int node, const Visit& own, Mail& mail) const {
    for (u32 left = field_.reached(node, own.sample); left != 0; left &= left - 1) {
      const int child = std::countr_zero(left);
      if (field_.peaks[node].leaves[child] >= 0) {
        mail.visits[node % owners()].push_back({node, child, own.place, own.sample});
      } else {
        post(field_.tree.nodes[node].nodes[child], own, mail);
      }
    }
  }

  void update(int owner) {
    for (Mail& mail : mail_) {
      for (const auto& [node, child, place, sample] : mail.visits[owner]) {
        field_.approach(node, child, place, sample);
      }
      mail.visits[owner].clear();
    }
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
void sample_in_rounds(DistanceField<Scalar>& field, Scalar floor, std::span<int> out, int threads) {
  Rounds(field, floor, threads).run(out.subspan(1));
}

template void sample_in_rounds(DistanceField<float>&, float, std::span<int>, int);
template void sample_in_rounds(DistanceField<double>&, double, std::span<int>, int);

}  // namespace vicino::cpu
