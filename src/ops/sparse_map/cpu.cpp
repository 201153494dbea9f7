// A strip of rows looks up one tap at a time, in short loops with no branch on what they read. A
// plain lookup would wait for memory, and then mispredict, and takes several times as long.
#include <array>
#include <numeric>

#include "ops/sparse_map/sparse_map.hpp"

namespace vicino::cpu {
namespace {

using namespace kernels;

constexpr int strip = 512;

template <class T>
using PerRow = std::array<T, strip + 1>;

u64 phase_of(const Divided& parts) {
  const auto& [a, b, c] = parts.remainder;
  return (u64(a) * max_step + b) * max_step + c;
}

// A row that is out of bounds, or repeats an earlier one, is marked as padding too.
Site site_or_mark(const MapSide& side, int row, int taps) {
  if (row >= side.sites.count) return Site::padding();
  const Site site = side.sites.checked(row);
  const int earlier = side.earlier_row(side.sites, site, row);
  if (side.may_repeat) side.earlier[row] = earlier;
  if (site.exists() && earlier < 0) return site;
  for (int tap = 0; tap < taps; ++tap) side.pair(tap, row) = padding_row;
  return Site::padding();
}

// Returns the input's site.
Site start(const MapPairs& job, int row) {
  const int taps = job.window.taps();
  if (!job.submanifold) site_or_mark(job.outputs, row, taps);
  const Site site = site_or_mark(job.inputs, row, taps);
  if (job.submanifold && site.exists()) job.outputs.pair(taps / 2, row) = row;
  return site;
}

void note_pair(const MapPairs& job, int tap, int input, int output) {
  job.outputs.pair(tap, output) = input;
  job.inputs.pair(job.submanifold ? job.window.taps() - 1 - tap : tap, input) = output;
}

// Its inputs look up the outputs that could read them.
class Strip {
 public:
  Strip(const MapPairs& job, int first) : job_(job), first_(first) {
    for (int i = 0; i < std::min(strip, job.rows() - first); ++i) {
      const Site site = start(job, first + i);
      if (!site.exists()) continue;
      const Divided parts = job.window.divide(site);
      quotients_[i] = parts.quotient;
      phases_[i] = phase_of(parts);
      sites_[site_count_++] = i;
    }
  }

  void join(int tap) {
    const Divided parts = job_.window.tap(tap);
    const Site step = parts.quotient;
    const SiteTable table = job_.outputs.table;
    const SiteRows outputs = job_.outputs.sites;
    choose(phase_of(parts), step);
    const u32 along = Site{0, {0, 0, step.cell[2]}}.place_in_strip();
    int count = chosen_count_;
    for (int n = 0; n < count; ++n) {
      asking_[n] = chosen_[n];
      probes_[n] = table.first_probe(hashes_[n], places_[n] + along);
    }
    while (count > 0) {
      for (int n = 0; n < count; ++n) held_[n] = table.slots[probes_[n].slot];
      const int occupied = select(count, [&](int n) { return held_[n] != SiteTable::vacant; });
      for (int m = 0; m < occupied; ++m) {
        const int n = selected_[m];
        // A stranger's site is not fetched: row 0 stands in for it.
        const bool likely = table.may_be(held_[n], probes_[n].tag);
        held_[n] = likely ? held_[n] ^ probes_[n].tag : 0;
        equal_[n] = likely & outputs.raw(held_[n]).equals(quotients_[asking_[n]].plus(step));
      }
      int hits = 0;
      count = 0;
      for (int m = 0; m < occupied; ++m) {
        const int n = hits_[hits] = others_[count] = selected_[m];
        hits += equal_[n];
        count += !equal_[n];
      }
      for (int m = 0; m < hits; ++m)
        note_pair(job_, tap, first_ + asking_[hits_[m]], static_cast<int>(held_[hits_[m]]));
      for (int m = 0; m < count; ++m) {
        asking_[m] = asking_[others_[m]];
        probes_[m] = {table.after(probes_[others_[m]].slot), probes_[others_[m]].tag};
      }
    }
  }

 private:
  // The rows whose remainders a tap meets, and the strips that it leads them to. Taps along one
  // line share those.
  void choose(u64 phase, const Site& step) {
    const Site line{0, {step.cell[0], step.cell[1], 0}};
    if (phase == phase_ && line.equals(line_)) return;
    line_ = line;
    if (std::exchange(phase_, phase) != phase) {
      int count = 0;
      for (int n = 0; n < site_count_; ++n) count += phases_[chosen_[count] = sites_[n]] == phase;
      chosen_count_ = count;
    }
    for (int n = 0, count = chosen_count_; n < count; ++n) {
      const Site site = quotients_[chosen_[n]].plus(line);
      hashes_[n] = site.strip_hash();
      places_[n] = site.place_in_strip();
    }
  }

  template <class Wanted>
  int select(int count, Wanted wanted) {
    int kept = 0;
    for (int n = 0; n < count; ++n) kept += wanted(selected_[kept] = n);
    return kept;
  }

  const MapPairs job_;
  const int first_;
  int site_count_ = 0;
  int chosen_count_ = 0;
  u64 phase_ = ~u64{0};
  PerRow<Site> quotients_;
  PerRow<u64> phases_;
  PerRow<int> sites_, chosen_;  // rows of the strip
  Site line_{};                 // the step to the line that these are for
  PerRow<u64> hashes_;          // of the chosen
  PerRow<u32> places_;
  // For each lookup that is under way.
  PerRow<int> asking_;
  PerRow<u32> held_;
  PerRow<SiteTable::Probe> probes_;
  PerRow<bool> equal_;
  PerRow<int> selected_, hits_, others_;  // lookups
};

// Once the first rows have their pairs, the rows that repeat them get the same.
void copy_to_repeats(const MapPairs& job, const MapSide& side) {
  if (!side.may_repeat || *side.distinct != 0) return;
  const int taps = job.window.taps();
  parallel_each(side.sites.count, 4096, [&](int row) {
    const int first = side.earlier[row];
    for (int tap = 0; first >= 0 && tap < taps; ++tap)
      side.pair(tap, row) = job.submanifold && tap == taps / 2 ? row : side.pair(tap, first);
  });
}

}  // namespace

void find_pairs(const MapPairs& job) {
  parallel_each(job.rows(), 4096, [job](int row) {
    const auto insert = [row](const MapSide& side) {
      if (row < side.sites.count) side.insert(side.sites.checked(row), row);
    };
    insert(job.outputs);
    if (!job.submanifold) insert(job.inputs);
  });
  // In a submanifold map, each pair is found from one of its ends.
  std::vector<int> taps(job.window.taps() / (job.submanifold ? 2 : 1));
  std::iota(taps.begin(), taps.end(), 0);
  // Taps that meet the same rows come together.
  std::ranges::stable_sort(taps, {}, [&](int tap) { return phase_of(job.window.tap(tap)); });
  parallel_each(ceil_div(job.rows(), strip), 2, [&](int number) {
    Strip rows(job, number * strip);
    for (const int tap : taps) rows.join(tap);
  });
  copy_to_repeats(job, job.outputs);
  if (!job.submanifold) copy_to_repeats(job, job.inputs);
}

}  // namespace vicino::cpu
