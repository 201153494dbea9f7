#include "engine/schedule.hpp"

#include <algorithm>
#include <cstdint>
#include <numeric>

#include "types.hpp"

namespace vicino::engine {
namespace {

constexpr std::size_t alignment = 256;
constexpr int weight_lanes = 2;

class StepSet {
 public:
  explicit StepSet(std::size_t steps) : words_(steps / 64 + 1) {}

  bool has(int step) const { return (words_[step / 64] >> step % 64 & 1) != 0; }
  void add(int step) { words_[step / 64] |= std::uint64_t{1} << step % 64; }
  void add(const StepSet& more) {
    std::ranges::transform(words_, more.words_, words_.begin(), std::bit_or());
  }

 private:
  std::vector<std::uint64_t> words_;
};

// An edge between two branches of a CUDA graph costs about as much as a small kernel. So the steps
// on weights form a few chains, and a layer waits for a whole batch of them. The batches grow,
// since the chains get ahead of the layers.
int end_of_batch(int step, int count) {
  int end = weight_lanes;
  while (end <= step) end += std::max(weight_lanes, end / 2);
  return std::min(end, count);
}

}  // namespace

Schedule::Schedule(const std::vector<Access>& steps, const std::vector<std::size_t>& bytes)
    : after(steps.size()), offsets(bytes.size()) {
  const auto weight_steps = static_cast<int>(std::ranges::count(steps, true, &Access::on_weights));
  std::vector<std::vector<int>> writers(bytes.size());
  std::vector<std::vector<int>> users(bytes.size());
  std::vector<StepSet> ancestors(steps.size(), StepSet(steps.size()));
  for (int step = 0; step < std::ssize(steps); ++step) {
    const Access& access = steps[step];
    std::vector<int> sources;
    if (access.on_weights && step >= weight_lanes) sources.push_back(step - weight_lanes);
    for (const int buffer : access.reads) {
      for (const int writer : writers[buffer]) {
        sources.push_back(writer);
        if (access.on_weights || writer >= weight_steps) continue;
        const int end = end_of_batch(writer, weight_steps);
        for (int last = std::max(end - weight_lanes, 0); last < end; ++last)
          sources.push_back(last);
      }
      users[buffer].push_back(step);
    }
    for (const int buffer : access.writes) {
      writers[buffer].push_back(step);
      users[buffer].push_back(step);
    }
    std::ranges::sort(sources, std::greater());
    for (const int source : sources) {
      if (ancestors[step].has(source)) continue;
      after[step].push_back(source);
      ancestors[step].add(source);
      ancestors[step].add(ancestors[source]);
    }
  }

  // Sharing adds no edge: two buffers share memory only if one is done with before the other is
  // written, in every order in which the steps may run.
  const auto precedes = [&](int earlier, int later) {
    return !writers[later].empty() && std::ranges::all_of(writers[later], [&](int writer) {
      return std::all_of(users[earlier].rbegin(), users[earlier].rend(),
                         [&](int user) { return ancestors[writer].has(user); });
    });
  };
  // The largest first, each in the lowest gap that fits: "greedy by size", from "Efficient Memory
  // Management for Deep Neural Net Inference" (Pisarchyk and Lee, 2020).
  std::vector<int> by_size(bytes.size());
  std::iota(by_size.begin(), by_size.end(), 0);
  std::erase_if(by_size, [&](int buffer) { return bytes[buffer] == 0; });
  std::ranges::stable_sort(by_size, std::greater(), [&](int buffer) { return bytes[buffer]; });
  std::vector<int> placed;  // by offset
  const auto offset_of = [&](int buffer) { return offsets[buffer]; };
  for (const int buffer : by_size) {
    std::size_t offset = 0;
    for (const int other : placed) {
      if (offset + bytes[buffer] <= offsets[other]) break;
      const std::size_t end = kernels::round_up(offsets[other] + bytes[other], alignment);
      if (end > offset && !precedes(other, buffer) && !precedes(buffer, other)) offset = end;
    }
    offsets[buffer] = offset;
    arena_bytes = std::max(arena_bytes, kernels::round_up(offset + bytes[buffer], alignment));
    placed.insert(std::ranges::upper_bound(placed, offset, {}, offset_of), buffer);
  }
}

}  // namespace vicino::engine
