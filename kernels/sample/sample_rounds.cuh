// Farthest-point sampling of a cloud that no block can hold, by any number of blocks.
//
// In a round, each stripe of points meets the last round's samples and lists its farthest. The
// block that finishes the last stripe samples from those lists alone. Distances only shrink, so
// that gives the exact order for as long as no stripe's last listed point was ahead of the next
// sample.
//
// Blocks draw tickets for stripes, and wait only for stripes that running blocks have drawn. So it
// does not matter how many of them the card runs at once.
#pragma once

#include "nearest/nearest_list.cuh"
#include "ptx/signal.cuh"
#include "sample/shortlist.cuh"

namespace vicino::kernels {

template <SampleConfig config>
class Rounds {
  using T = Stored<config.type>;
  using Scalar = Widened<T>;
  using List = NearestList<Scalar>;
  static constexpr int in_flight = 4;

  struct Task {
    int stripe;  // -1 once the cloud is done
    int applied;
    int taken;
  };

 public:
  struct Shared {
    Task task;
    bool last;
    Pack<Scalar, 4> samples[config.slots()];
    typename List::Queue queues[config.warps];
    Neighbour<Scalar> lists[config.warps][32];
    typename Shortlist<config>::Partials partials;
  };

  VICINO_DEVICE Rounds(const SampleParams& params, const Cloud& cloud, Shared& shared)
      : params_(params),
        cloud_(cloud),
        shared_(shared),
        stripes_{params.rounds.stripe_bits, cloud.size},
        progress_(params.rounds.clouds[cloud.id]),
        candidates_(static_cast<Candidate<Scalar>*>(params.rounds.candidates) +
                    Stripes::places(cloud.first_row)),
        listed_(static_cast<Neighbour<Scalar>*>(params.rounds.shortlists) + cloud.first_row),
        out_(params.indices + i64{cloud.id} * params.count) {}

  VICINO_DEVICE void run() {
    for (Task task = next_task(); task.stripe >= 0; task = next_task()) {
      list_stripe(task);
      if (finished_last_stripe()) sample_shortlist(task.taken);
    }
  }

 private:
  VICINO_DEVICE Task next_task() {
    if (threadIdx.x == 0) {
      const u64 ticket = atomicAdd(&progress_.tickets, u64{1});
      const int round =
          wait_until_at_least(&progress_.round, static_cast<int>(ticket >> stripes_.bits));
      const int stripe = static_cast<int>(ticket & (stripes_.count() - 1));
      shared_.task = {round == no_index ? -1 : stripe, progress_.applied, progress_.taken};
    }
    __syncthreads();
    return shared_.task;
  }

  VICINO_DEVICE void list_stripe(const Task& task) {
    for (int i = task.applied + threadIdx.x; i < task.taken; i += config.threads()) {
      const Point<Scalar> sample = point(out_[i]);
      shared_.samples[i - task.applied] = {{sample.x, sample.y, sample.z}};
    }
    __syncthreads();

    const int warp = warp_id();
    List list(params_.rounds.listed, shared_.queues[warp]);
    for (int first = 32 * in_flight * warp; first < stripes_.turns();
         first += in_flight * config.threads()) {
      update_and_offer(task, first + lane_id(), list);
    }
    list.finish();
    shared_.lists[warp][lane_id()] = list.mine();
    __syncthreads();

    if (warp > 0) return;
#pragma unroll 1
    for (int other = 1; other < config.warps; ++other) list.merge(shared_.lists[other][lane_id()]);
    if (lane_id() >= params_.rounds.listed) return;
    listed_[task.stripe * params_.rounds.listed + lane_id()] = {-list.mine().distance,
                                                                list.mine().index};
  }

  // The list keeps the nearest, so it is offered negated distances.
  VICINO_DEVICE void update_and_offer(const Task& task, int first_turn, List& list) {
    Candidate<Scalar> mine[in_flight];
    VICINO_UNROLL
    for (int i = 0; i < in_flight; ++i) mine[i] = load(task, first_turn + 32 * i);
#pragma unroll 4
    for (int next = 0; next < task.taken - task.applied; ++next) {
      const Pack<Scalar, 4> xyz = shared_.samples[next];
      VICINO_UNROLL
      for (Candidate<Scalar>& candidate : mine) {
        candidate.distance =
            nearest_sample(candidate.distance, candidate.point, {xyz.at[0], xyz.at[1], xyz.at[2]});
      }
    }
    VICINO_UNROLL
    for (int i = 0; i < in_flight; ++i) {
      const int turn = first_turn + 32 * i;
      if (turn < stripes_.turns()) candidates_[stripes_.place(task.stripe, turn)] = mine[i];
      const int index = stripes_.index(task.stripe, turn);
      const Scalar distance =
          task.taken > 0 ? mine[i].distance : starting_rank(index, params_.start_in(cloud_));
      list.offer(mine[i].distance >= 0, {-distance, index});
    }
  }

  VICINO_DEVICE Candidate<Scalar> load(const Task& task, int turn) const {
    if (turn >= stripes_.turns()) return {{}, -1};
    if (task.taken > 0) return candidates_[stripes_.place(task.stripe, turn)];
    const Point<Scalar> fresh = point(stripes_.index(task.stripe, turn));
    return {fresh, fresh.valid() ? static_cast<Scalar>(params_.ceiling) : -1};
  }

  VICINO_DEVICE bool finished_last_stripe() {
    __syncthreads();
    if (threadIdx.x == 0) shared_.last = arrive(&progress_.updated) == stripes_.count();
    __syncthreads();
    return shared_.last;
  }

  VICINO_DEVICE void sample_shortlist(int before) {
    const int each = params_.rounds.listed;
    const auto entry = [&](int slot) {
      return slot < each * stripes_.count() ? listed_[slot] : Neighbour<Scalar>::within_all();
    };
    Shortlist<config> list(params_, cloud_, shared_.partials,
                           [&](int slot) { return entry(slot).index; });
    list.set_distances(
        [&](int slot) { return (slot + 1) % each == 0 ? entry(slot).distance : -1; });
    const Neighbour<Scalar> bound = list.farthest().key;
    list.set_distances([&](int slot) { return entry(slot).distance; });
    const int most = before == 0 ? 1 : min(params_.count, before + config.slots());
    const int taken = list.sample(list.farthest(), bound, before, most);

    // A round that finds no sample has seen the farthest point of all.
    const bool done = taken == before || taken == params_.count;
    if (done) list.pad(taken);
    __syncthreads();
    for (int i = before + threadIdx.x; i < taken; i += config.threads()) {
      candidates_[stripes_.place_of(out_[i])].distance = -1;
    }
    __syncthreads();
    if (threadIdx.x > 0) return;
    progress_.updated = 0;
    progress_.applied = before;
    progress_.taken = taken;
    publish(&progress_.round, done ? no_index : progress_.round + 1);
  }

  VICINO_DEVICE Point<Scalar> point(int index) const {
    return params_.points.point<Scalar, T>(cloud_, cloud_.first_row + index);
  }

  const SampleParams& params_;
  Cloud cloud_;
  Shared& shared_;
  Stripes stripes_;
  Progress& progress_;
  Candidate<Scalar>* candidates_;
  Neighbour<Scalar>* listed_;
  const int* out_;
};

}  // namespace vicino::kernels
