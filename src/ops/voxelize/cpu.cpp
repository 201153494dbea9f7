// Voxelization on one thread. Points come in order, so a new site's number is final, and the table
// needs no atomic operations and no second pass.
#include "ops/voxelize/voxelize.hpp"

namespace vicino::cpu {
namespace {

using namespace kernels;

class SiteNumbers {
 public:
  explicit SiteNumbers(int most)
      : table_(ops::table_for(most, 2, most)), slots_(table_.size()), sites_(most) {
    fill(slots_.data(), 0xff, table_.size() * sizeof(u32));
  }

  SiteTable::Probe prefetch(const Site& site) const {
    const SiteTable::Probe probe = table_.first_probe(site);
    __builtin_prefetch(&slots_[probe.slot], 1);
    return probe;
  }

  int number_of(const Site& site, SiteTable::Probe probe) {
    for (auto [slot, tag] = probe;; slot = table_.after(slot)) {
      const u32 held = slots_[slot];
      if (held == SiteTable::vacant) {
        slots_[slot] = tag | count_;
        sites_[count_] = site;
        return count_++;
      }
      if (table_.may_be(held, tag) && sites_[held ^ tag].equals(site))
        return static_cast<int>(held ^ tag);
    }
  }

  std::span<const Site> sites() const { return {sites_.data(), static_cast<std::size_t>(count_)}; }

 private:
  SiteTable table_;
  Buffer<u32> slots_;
  Buffer<Site> sites_;
  int count_ = 0;
};

constexpr int strip = 256;  // rows

// PointCells::cell_of, with a point's axes in the lanes of a vector. A coordinate that is not
// finite is clamped to just outside the limit, so an invalid point needs no test of its own.
template <class T>
void find_cells(const PointCells& source, int first, int rows, Site* sites) {
  using Scalar = Widened<T>;
  typedef Scalar Lanes
      __attribute__((vector_size(4 * sizeof(Scalar))));  // NOLINT(modernize-use-using)
  using Ints = int __attribute__((vector_size(16)));
  const auto& [x0, y0, z0] = source.origin;
  const auto& [dx, dy, dz] = source.size;
  const Lanes origin{0, Scalar(x0), Scalar(y0), Scalar(z0)};
  const Lanes size{1, Scalar(dx), Scalar(dy), Scalar(dz)};
  const Lanes low = Lanes{} - Scalar(1.5) * cell_limit;
  const Lanes high = Lanes{} + Scalar(cell_limit);
  const Rows xyz = source.points.xyz;
  for (int i = 0; i < rows;) {
    const Cloud cloud = source.points.batch.cloud_at(first + i);
    const int end = std::min(rows, cloud.first_row + cloud.size - first);
    if (i >= end) sites[i++] = Site::padding();
    for (; i < end; ++i) {
      const T* row = xyz.start_of<T>(cloud) + (first + i - cloud.first_row) * xyz.row_stride;
      const Point<Scalar> point = load_point<Scalar>(row, xyz.column_stride, 3);
      Lanes cells = (Lanes{0, point.x, point.y, point.z} - origin) / size;
      cells = cells > low ? cells : low;
      cells = cells < high ? cells : high;
      const Ints whole = __builtin_convertvector(cells, Ints);
      const Ints step_down =
          __builtin_convertvector(__builtin_convertvector(whole, Lanes) > cells, Ints);
      sites[i] = bit_cast<Site>(whole + step_down + Ints{cloud.id});
    }
  }
}

// A scan's consecutive points often share a cell, and such a run is looked up once. Each step is a
// loop of its own, so that the table's cache misses overlap.
template <class T>
void number_strip(const PointCells source, int first, int capacity, SiteNumbers& numbers,
                  int* site_of_row) {
  const int rows = std::min(strip, source.rows() - first);
  std::array<Site, strip> sites;
  find_cells<T>(source, first, rows, sites.data());

  std::array<int, strip> run_of_row;
  std::array<int, strip + 1> starts;
  int runs = 1;
  starts[0] = run_of_row[0] = 0;
  for (int i = 1; i < rows; ++i) {
    starts[runs] = i;
    runs += static_cast<int>(!sites[i].equals(sites[i - 1]));
    run_of_row[i] = runs - 1;
  }

  std::array<SiteTable::Probe, strip> probes;
  for (int run = 0; run < runs; ++run) probes[run] = numbers.prefetch(sites[starts[run]]);
  std::array<int, strip> number_of_run;
  for (int run = 0; run < runs; ++run) {
    const Site& site = sites[starts[run]];
    const bool counts = site.exists() && source.bounds.holds(site);
    const int number = counts ? numbers.number_of(site, probes[run]) : -1;
    number_of_run[run] = number < capacity ? number : -1;
  }
  for (int i = 0; i < rows; ++i) site_of_row[first + i] = number_of_run[run_of_row[i]];
}

}  // namespace

void voxelize_in_order(const PointCells& source, std::optional<int> capacity, Buffers& buffers) {
  SiteNumbers numbers(source.rows());
  with_stored(source.type, [&]<class T>(T) {
    for (int first = 0; first < source.rows(); first += strip) {
      check_interrupt();
      number_strip<T>(source, first, capacity.value_or(no_index), numbers, buffers.output<int>(2));
    }
  });
  const int needed = *buffers.output<int>(1) = static_cast<int>(numbers.sites().size());
  const int rows = capacity.value_or(needed);
  auto* sites = capacity ? buffers.output<Site>(0) : static_cast<Site*>(buffers.allocate(needed));
  std::fill(std::copy_n(numbers.sites().begin(), std::min(needed, rows), sites), sites + rows,
            Site::padding());
}

}  // namespace vicino::cpu
