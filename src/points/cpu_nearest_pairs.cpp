// The k nearest points without a tree. Either every pair is measured, or a matrix product
// shortlists the pairs to measure, as docs/internals/nearest.md explains.
#include <bit>
#include <deque>
#include <numeric>

#include "nearest/shortlist.hpp"
#include "points/cpu_candidates.hpp"
#include "points/cpu_nearest.hpp"
#include "points/cpu_wide.hpp"

namespace vicino::cpu {
namespace {

using namespace kernels;

// One cloud's search.
template <class Scalar>
struct Pairs {
  const NearestProblem& problem;
  Cloud cloud;
  Cloud query_cloud;
  int threads;
  const VectorLoops& loops;
  const UseNeighbours<Scalar>& use;

  const NearestParams& params = problem.params;
  int axes = params.points.axes;
  int k = std::clamp(cloud.size, 1, params.k);
  Scalar limit = static_cast<Scalar>(params.limit);

  void read_query(int index, Scalar* to) const {
    read_wide(params.queries, problem.coordinates.queries, query_cloud, index, to);
  }

  void report(int index, const Candidates<Scalar>& list) const {
    use({query_cloud.first_row + index, list.count, list.distances, list.indices()});
  }
};

template <class Scalar>
std::deque<Candidates<Scalar>> lists_of(int count, int k, const VectorLoops& loops,
                                        const int* by_place = nullptr) {
  std::deque<Candidates<Scalar>> lists;
  for (int i = 0; i < count; ++i) lists.emplace_back(k, by_place, loops.of<Scalar>());
  return lists;
}

// For the queries of these indices.
template <class Scalar>
void measure_all(const Pairs<Scalar>& pairs, const std::vector<int>& indices) {
  constexpr int most = WideCloud<Scalar>::most_queries;
  const auto total = static_cast<int>(indices.size());
  if (total == 0) return;
  const WideCloud<Scalar> cloud(pairs.params.points, pairs.problem.coordinates.points, pairs.cloud,
                                pairs.threads, pairs.problem.manhattan);
  parallel_for(ceil_div(total, most), pairs.threads, [&](int task, int) {
    const int first = task * most;
    const int count = std::min(most, total - first);
    std::deque lists = lists_of<Scalar>(count, pairs.k, pairs.loops);
    const Buffer<Scalar> queries(count * cloud.axes);
    for (int q = 0; q < count; ++q) {
      pairs.read_query(indices[first + q], &queries[q * cloud.axes]);
      lists[q].start(pairs.limit);
    }
    cloud.measure(queries.data(), count, {0, cloud.size}, pairs.loops.template of<Scalar>(),
                  [&](int q, Run run, const Scalar* all) { lists[q].add(run, all); });
    for (int q = 0; q < count; ++q) {
      lists[q].keep_nearest();
      pairs.report(indices[first + q], lists[q]);
    }
  });
}

// Lower bounds of the squared distances, in float32, as the products of (p, |p|^2, 1) and
// (-2q, 1, |q|^2). Both p and q are taken from the cloud's centre, and the squared lengths are
// shortened by more than all roundings can add.
//
// Points and queries are roughly sorted along one axis. Where a cloud fills few dimensions, that
// axis alone rules out most slices of the points.
template <class Scalar>
class Shortlist {
 public:
  static constexpr int most_queries = 48;

  explicit Shortlist(const Pairs<Scalar>& pairs)
      : pairs_(pairs),
        depth_(pairs.axes + 2),
        panel_(pairs.loops.conv->panel),
        centre_(pairs.axes),
        panels_(std::size_t(round_up(pairs.cloud.size, panel_)) * depth_) {
    look_at_a_sample();
    make_slices();
    parallel_for(ceil_div(pairs.cloud.size, panel_), pairs.threads, [&](int number, int) {
      std::vector<Scalar> point(pairs.axes);
      std::vector<float> rows(panel_ * depth_);
      for (int i = 0; i < panel_; ++i) {
        float* row = &rows[i * depth_];
        read_point(order_[number * panel_ + i], point.data());
        if (!make_row(point.data(), row)) overflows_ = true;
        std::swap(row[pairs.axes], row[pairs.axes + 1]);
      }
      float* panel = &panels_[std::size_t(number) * panel_ * depth_];
      transpose(rows.data(), depth_, panel_, depth_, panel, panel_);
    });
  }

  // The order in which to search for so many queries.
  std::vector<int> query_order(int rows) const {
    return sorted(keys_of(pairs_.params.queries, pairs_.problem.coordinates.queries,
                          pairs_.query_cloud, rows));
  }

  // Serves the queries of these indices, and returns those whose shortlists prove nothing.
  std::vector<int> search(std::span<const int> indices) const {
    const auto count = static_cast<int>(indices.size());
    const int axes = pairs_.axes;
    const Buffer<Scalar> queries(count * axes);
    const Buffer<float> rows(count * depth_);
    std::deque lists =
        lists_of<float>(count, shortlist_length(pairs_.k), pairs_.loops, order_.data());
    std::array<bool, most_queries> fits{};
    for (int q = 0; q < count; ++q) {
      pairs_.read_query(indices[q], &queries[q * axes]);
      fits[q] = make_row(&queries[q * axes], &rows[q * depth_]) && !overflows_;
      for (int axis = 0; axis < axes; ++axis) rows[q * depth_ + axis] *= -2;
      lists[q].start(std::nextafter(static_cast<float>(pairs_.limit), INFINITY));
    }
    if (!overflows_) fill(queries.data(), rows.data(), lists);

    std::vector<int> unproved;
    Candidates<Scalar> nearest(pairs_.k, nullptr, pairs_.loops.template of<Scalar>());
    for (int q = 0; q < count; ++q) {
      Candidates<float>& list = lists[q];
      list.keep_nearest();
      nearest.start(pairs_.limit);
      measure(&queries[q * axes], {list.indices(), std::size_t(list.count)}, nearest);
      // No point off a full list is nearer than the last one's bound.
      if (fits[q] && (list.count < list.k() || nearest.bound.distance < list.bound.distance)) {
        pairs_.report(indices[q], nearest);
      } else {
        unproved.push_back(indices[q]);
      }
    }
    return unproved;
  }

 private:
  static constexpr int slice_size = 128;  // points, which are whole panels

  // Of its points' coordinates on `axis_`.
  struct Slice {
    Scalar low = infinity<Scalar>(), high = -infinity<Scalar>();

    // Rounding is monotonic, so no measured distance is less.
    Scalar least_distance(Scalar key) const {
      const Scalar gap = std::max({Scalar{0}, low - key, key - high});
      return gap * gap;
    }
  };

  void read_point(int index, Scalar* to) const {
    read_wide(pairs_.params.points, pairs_.problem.coordinates.points, pairs_.cloud, index, to);
  }

  // Any centre is right. A median of a sample is not drawn away by outliers.
  void look_at_a_sample() {
    constexpr int samples = 15;
    const int axes = pairs_.axes;
    std::vector<Scalar> points(samples * axes);
    for (int i = 0; i < samples; ++i)
      read_point(static_cast<int>(i64{i} * pairs_.cloud.size / samples), &points[i * axes]);
    for (int axis = 0; axis < axes; ++axis) {
      std::array<Scalar, samples> values;
      for (int i = 0; i < samples; ++i)
        values[i] = std::isnan(points[i * axes + axis]) ? 0 : points[i * axes + axis];
      std::ranges::sort(values);
      centre_[axis] = values[samples / 2];
      if (const Scalar spread = values[samples - 3] - values[2]; spread > spread_) {
        spread_ = spread;
        axis_ = axis;
      }
    }
  }

  std::vector<Scalar> keys_of(const kernels::Clouds& clouds, Type type, const Cloud& cloud,
                              int rows) const {
    std::vector<Scalar> keys(rows, NAN);
    with_stored(type, [&]<class T>(T) {
      const T* column = clouds.xyz.start_of<T>(cloud) + axis_ * clouds.xyz.column_stride;
      for (int i = 0; i < cloud.size; ++i)
        keys[i] = static_cast<Scalar>(widen(column[i * clouds.xyz.row_stride]));
    });
    return keys;
  }

  // A counting sort, whose buckets are narrowest at the centre.
  std::vector<int> sorted(const std::vector<Scalar>& keys) const {
    const int buckets = 4 * ceil_div(pairs_.cloud.size, slice_size);
    const auto bucket_of = [&](Scalar key) {
      const double step = key - centre_[axis_];
      const double share = (1 + step / (spread_ + std::abs(step))) / 2;
      return share > 0 ? std::min(static_cast<int>(share * buckets), buckets - 1) : 0;
    };
    std::vector<int> starts(buckets + 1), order(keys.size());
    for (const Scalar key : keys) ++starts[bucket_of(key) + 1];
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    for (int i = 0; i < std::ssize(keys); ++i) order[starts[bucket_of(keys[i])]++] = i;
    return order;
  }

  void make_slices() {
    const int size = pairs_.cloud.size;
    const std::vector keys =
        keys_of(pairs_.params.points, pairs_.problem.coordinates.points, pairs_.cloud, size);
    order_ = sorted(keys);
    slices_.resize(ceil_div(size, slice_size));
    for (int place = 0; place < size; ++place) {
      Slice& slice = slices_[place / slice_size];
      slice.low = std::min(slice.low, keys[order_[place]]);
      slice.high = std::max(slice.high, keys[order_[place]]);
    }
    order_.resize(size + slice_size, size);
  }

  // The nearest slices come first, so that the lists' bounds soon rule out the others.
  std::vector<int> slices_for(const Scalar* queries, int count) const {
    const auto total = static_cast<int>(slices_.size());
    std::vector<int> numbers;
    std::vector<bool> listed(total);
    const auto list = [&](int number) {
      if (number < 0 || number >= total || listed[number]) return;
      listed[number] = true;
      numbers.push_back(number);
    };
    for (int q = 0; q < count; ++q) {
      int home = 0;  // by bisection, for which the slices are sorted well enough
      for (auto step = static_cast<int>(std::bit_floor<u32>(total)); step > 0; step /= 2) {
        if (home + step < total && slices_[home + step].low <= queries[q * pairs_.axes + axis_])
          home += step;
      }
      list(home);
    }
    for (int away = 1, middle = numbers[numbers.size() / 2]; away < total; ++away) {
      list(middle - away);
      list(middle + away);
    }
    return numbers;
  }

  // Writes (p, 1, |p|^2), which has a NaN if p is invalid. Returns false if a product may overflow.
  bool make_row(const Scalar* point, float* row) const {
    const int axes = pairs_.axes;
    double square = 0;
#pragma omp simd reduction(+ : square)
    for (int axis = 0; axis < axes; ++axis) {
      row[axis] = static_cast<float>(point[axis] - centre_[axis]);
      square += double{row[axis]} * row[axis];
    }
    row[axes] = 1;
    row[axes + 1] = shortened(square, axes);
    return !(square > 1e36);
  }

  void fill(const Scalar* queries, const float* rows, std::deque<Candidates<float>>& lists) const {
    const auto total = static_cast<int>(lists.size());
    alignas(64) float bounds[most_queries][slice_size];
    const float* inputs[most_queries];
    float* outputs[most_queries];
    Candidates<float>* takers[most_queries];
    for (const int slice : slices_for(queries, total)) {
      check_interrupt();
      int count = 0;
      for (int q = 0; Candidates<float>& list : lists) {
        inputs[count] = rows + q * depth_;
        outputs[count] = bounds[count];
        takers[count] = &list;
        const Scalar key = queries[q++ * pairs_.axes + axis_];
        count += slices_[slice].least_distance(key) < list.bound.distance ? 1 : 0;
      }
      if (count == 0) continue;
      const int first = slice * slice_size;
      const Run run{first, std::min(pairs_.cloud.size, first + slice_size)};
      std::memset(bounds, 0, count * sizeof(bounds[0]));
      for (int at = first; at < run.end; at += panel_) {
        pairs_.loops.conv->add_products({.count = count,
                                         .depth = depth_,
                                         .inputs = inputs,
                                         .step = 1,
                                         .panel = &panels_[std::size_t(at) * depth_],
                                         .outputs = outputs,
                                         .first_column = at - first});
      }
      for (int q = 0; q < count; ++q) {
        for (float& bound : bounds[q]) bound = greater(0.0F, bound);  // which keeps a NaN
        takers[q]->add(run, bounds[q]);
      }
    }
  }

  // A distance is one chain of additions, so several points go together.
  void measure(const Scalar* query, std::span<const int> indices, Candidates<Scalar>& list) const {
    constexpr std::size_t together = 4;
    const Rows& xyz = pairs_.params.points.xyz;
    with_stored(pairs_.problem.coordinates.points, [&]<class T>(T) {
      for (std::size_t first = 0; first < indices.size(); first += together) {
        const std::size_t count = std::min(together, indices.size() - first);
        const T* points[together];
        for (std::size_t i = 0; i < together; ++i)
          points[i] = xyz.start_of<T>(pairs_.cloud) + indices[first + i % count] * xyz.row_stride;
        Scalar sums[together]{};
        for (int axis = 0; axis < pairs_.axes; ++axis) {
          VICINO_UNROLL
          for (std::size_t i = 0; i < together; ++i) {
            const Scalar step =
                static_cast<Scalar>(widen(points[i][axis * xyz.column_stride])) - query[axis];
            sums[i] += step * step;
          }
        }
        for (std::size_t i = 0; i < count; ++i) {
          list.distances[list.count] = sums[i];
          list.places[list.count] = indices[first + i];
          list.count += sums[i] <= pairs_.limit ? 1 : 0;
        }
      }
    });
    list.keep_nearest();
  }

  const Pairs<Scalar>& pairs_;
  int depth_;
  int panel_;
  std::vector<Scalar> centre_;
  int axis_ = 0;  // on which the points are spread most
  Scalar spread_ = 0;
  std::vector<int> order_;  // each place's point
  std::vector<Slice> slices_;
  Buffer<float> panels_;  // [panel][depth][place]
  std::atomic<bool> overflows_ = false;
};

}  // namespace

template <class Scalar>
void find_nearest_in_pairs(const NearestProblem& problem, int id, int threads,
                           const VectorLoops& loops, const UseNeighbours<Scalar>& use) {
  const Batch& queries = problem.params.queries.batch;
  const Pairs<Scalar> pairs{
      problem, problem.params.points.batch.cloud(id), queries.cloud(id), threads, loops, use};
  const int rows = queries.packed ? pairs.query_cloud.size : queries.capacity;
  constexpr int most = Shortlist<Scalar>::most_queries;
  // A pair on a shortlist costs as much as some dozens of products.
  const bool shortlists = !problem.manhattan && pairs.axes >= 12 && rows >= most &&
                          pairs.cloud.size >= 48 * shortlist_length(pairs.k);
  std::vector<int> left;
  if (shortlists) {
    const Shortlist<Scalar> shortlist(pairs);
    const std::vector<int> order = shortlist.query_order(rows);
    std::vector<std::vector<int>> unproved(ceil_div(rows, most));
    parallel_for(ceil_div(rows, most), threads, [&](int task, int) {
      unproved[task] = shortlist.search(
          std::span(order).subspan(task * most, std::min(most, rows - task * most)));
    });
    for (const std::vector<int>& some : unproved) left.insert(left.end(), some.begin(), some.end());
  } else {
    left.resize(rows);
    std::iota(left.begin(), left.end(), 0);
  }
  measure_all(pairs, left);
}

template void find_nearest_in_pairs(const NearestProblem&, int, int, const VectorLoops&,
                                    const UseNeighbours<float>&);
template void find_nearest_in_pairs(const NearestProblem&, int, int, const VectorLoops&,
                                    const UseNeighbours<double>&);

}  // namespace vicino::cpu
