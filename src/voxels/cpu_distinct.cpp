// Distinct sites on one thread. Rows come in order, so a new site's number is final, and the table
// needs no atomic operations and no second pass.
#include "cpu/voxel_loops.hpp"
#include "voxels/distinct.hpp"

namespace vicino::cpu {
namespace {

using namespace kernels;

// A site as two words, which are quicker to compare and to hash than its four numbers.
struct Key {
  u64 low, high;

  bool differs_from(Key other) const { return ((low ^ other.low) | (high ^ other.high)) != 0; }

  u64 hash() const {
    const u64 mixed = low * 0x9e3779b97f4a7c15ULL + high * 0xc2b2ae3d27d4eb4fULL;
    return (mixed ^ mixed >> 32) * 0xd6e8feb86659fd93ULL;
  }
};

constexpr int strip = 256;  // rows

class SiteNumbers {
 public:
  SiteNumbers(int rows, const Bounds& bounds)
      : bounds_(bounds),
        table_(ops::table_for(rows, 2, rows)),
        slots_(table_.size()),
        sites_(rows) {
    fill(slots_.data(), 0xff, table_.size() * sizeof(u32));
    table_.slots = slots_.data();
  }

  // A scan's consecutive points often share a cell, and such a run is looked up once. Each step is
  // a loop of its own, so that the table's cache misses overlap.
  void number_strip(const Site* sites, int rows, int capacity, int* site_of_row) {
    std::array<Key, strip> keys;  // of the runs
    std::array<int, strip> run_of_row;
    Key previous = bit_cast<Key>(sites[0]);
    int last_run = 0;
    for (int i = 0; i < rows; ++i) {
      const Key key = bit_cast<Key>(sites[i]);
      run_of_row[i] = last_run += static_cast<int>(key.differs_from(previous));
      keys[last_run] = previous = key;
    }

    const SiteTable table = table_;  // which the stores cannot alias
    std::array<u64, strip> hashes;
    for (int run = 0; run <= last_run; ++run) {
      hashes[run] = keys[run].hash();
      __builtin_prefetch(table.slots + table.first_probe(hashes[run], 0).slot, 1);
    }
    std::array<int, strip> number_of_run;
    for (int run = 0; run <= last_run; ++run) {
      const int number = number_of(table, keys[run], hashes[run]);
      number_of_run[run] = number < capacity ? number : -1;
    }
    for (int i = 0; i < rows; ++i) site_of_row[i] = number_of_run[run_of_row[i]];
  }

  std::span<const Site> sites() const { return {sites_.data(), static_cast<std::size_t>(count_)}; }

 private:
  // -1 for padding, and for a site that is out of bounds.
  int number_of(const SiteTable& table, Key key, u64 hash) {
    for (auto [slot, tag] = table.first_probe(hash, 0);; slot = table.after(slot)) {
      const u32 held = table.slots[slot];
      if (held == SiteTable::vacant) {
        const Site site = bit_cast<Site>(key);
        if (!site.exists() || !bounds_.holds(site)) return -1;
        table.slots[slot] = tag | count_;
        sites_[count_] = site;
        return count_++;
      }
      if (table.may_be(held, tag) && !key.differs_from(bit_cast<Key>(sites_[held ^ tag])))
        return static_cast<int>(held ^ tag);
    }
  }

  Bounds bounds_;
  SiteTable table_;
  Buffer<u32> slots_;
  Buffer<Site> sites_;
  int count_ = 0;
};

// `find(first, count, sites)` gives a strip's sites.
template <class Find>
void number_rows(int count, const Bounds& bounds, std::optional<int> capacity, Buffers& buffers,
                 Find find) {
  SiteNumbers numbers(count, bounds);
  for (int first = 0; first < count; first += strip) {
    check_interrupt();
    const int rows = std::min(strip, count - first);
    std::array<Site, strip> sites;
    find(first, rows, sites.data());
    numbers.number_strip(sites.data(), rows, capacity.value_or(no_index),
                         buffers.output<int>(2) + first);
  }
  const int needed = *buffers.output<int>(1) = static_cast<int>(numbers.sites().size());
  const int rows = capacity.value_or(needed);
  auto* sites = capacity ? buffers.output<Site>(0) : static_cast<Site*>(buffers.allocate(needed));
  std::fill(std::copy_n(numbers.sites().begin(), std::min(needed, rows), sites), sites + rows,
            Site::padding());
}

}  // namespace

void distinct_in_order(const PointCells& source, std::optional<int> capacity, Buffers& buffers) {
  number_rows(source.rows(), source.bounds, capacity, buffers,
              std::bind_front(voxel_loops().find_cells, std::cref(source)));
}

void distinct_in_order(const CoarseCells& source, std::optional<int> capacity, Buffers& buffers) {
  number_rows(source.rows(), source.sites.bounds, capacity, buffers,
              [source](int first, int rows, Site* __restrict__ sites) {
                for (int i = 0; i < rows; ++i) sites[i] = source.raw(first + i);
              });
}

}  // namespace vicino::cpu
