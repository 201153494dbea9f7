#include <array>
#include <cstring>
#include <numeric>

#include "ops/gather/gather.hpp"
#include "points/cpu_scatter.hpp"

namespace vicino::cpu {
namespace {

using namespace kernels;

template <class Visit>
void for_each_weighted(const GatherProblem& problem, const Members& members, Visit visit) {
  if (problem.weight_type == Type::float64) {
    members.for_each_weighted<double>(problem.weighting, visit);
  } else {
    members.for_each_weighted<float>(problem.weighting, visit);
  }
}

// Consecutive rows of the output, which all come from one cloud. Strides are in bytes.
struct RowCopies {
  Cloud cloud;
  const char* features;
  i64 row_stride;
  i64 column_stride;
  i64 row_bytes;
  const char* missing;  // a row, for index -1
  bool is_large;        // the cloud does not fit the nearer caches

  const void* indices;
  i64 index_stride;  // in elements
  i64 count;
  char* out;
};

// Each way to copy a row has moves of a fixed size, which compile to a few instructions.
template <int bytes>
struct Exactly {
  static void copy(char* to, const char* from, i64 /*size*/) { std::memcpy(to, from, bytes); }
};

// For any size that takes so many moves. The last may overlap the one before.
template <int moves, int bytes = 16>
struct Moves {
  static void copy(char* to, const char* from, i64 size) {
    std::memcpy(to, from, (moves - 1) * bytes);
    std::memcpy(to + size - bytes, from + size - bytes, bytes);
  }
};

struct AnySize {
  static void copy(char* to, const char* from, i64 size) { std::memcpy(to, from, size); }
};

// With `dense` above 0, rows have so many bytes, and neither they nor the indices have gaps.
template <class Index, class Way, int dense = 0>
void copy_rows(const RowCopies& given) {
  RowCopies job = given;  // which the stores cannot alias
  if constexpr (dense > 0) {
    if (job.index_stride != 1 || job.row_stride != dense) return copy_rows<Index, Way>(given);
    job.index_stride = 1;
    job.row_stride = job.row_bytes = dense;
  }
  const u64 size = job.cloud.size;
  const auto* next = static_cast<const Index*>(job.indices);
  char* out = job.out;
#pragma GCC unroll 4
  for (i64 left = job.count; left > 0; --left, next += job.index_stride, out += job.row_bytes) {
    // Long rows fill the processor's window before it meets the next cache miss.
    if (constexpr int ahead = 16; same<Way, AnySize> && job.is_large && left > ahead) {
      if (const u64 later = next[ahead * job.index_stride]; later < size) {
        for (i64 at = 0; at < std::min<i64>(job.row_bytes, 256); at += 64)
          __builtin_prefetch(job.features + static_cast<i64>(later) * job.row_stride + at);
      }
    }
    const i64 index = *next;
    if (static_cast<u64>(index) < size) [[likely]] {
      Way::copy(out, job.features + index * job.row_stride, job.row_bytes);
    } else {
      if (index != -1) ops::check_index(index, given.cloud);
      Way::copy(out, job.missing, job.row_bytes);
    }
  }
}

// For channels that are not adjacent.
template <class Index, int bytes>
void copy_elements(const RowCopies& given) {
  const RowCopies job = given;
  char* out = job.out;
  for (i64 i = 0; i < job.count; ++i) {
    const i64 index = static_cast<const Index*>(job.indices)[i * job.index_stride];
    ops::check_index(index, job.cloud);
    const char* from = index < 0 ? job.missing : job.features + index * job.row_stride;
    const i64 step = index < 0 ? bytes : job.column_stride;
    for (i64 c = 0; c < job.row_bytes / bytes; ++c, out += bytes)
      std::memcpy(out, from + c * step, bytes);
  }
}

template <class Index>
auto copier_for(const RowCopies& rows, int element_bytes) {
  if (rows.column_stride != element_bytes) {
    switch (element_bytes) {
      case 1: return copy_elements<Index, 1>;
      case 2: return copy_elements<Index, 2>;
      case 4: return copy_elements<Index, 4>;
      default: return copy_elements<Index, 8>;
    }
  }
  switch (rows.row_bytes) {
    case 1: return copy_rows<Index, Exactly<1>, 1>;
    case 2: return copy_rows<Index, Exactly<2>, 2>;
    case 3: return copy_rows<Index, Exactly<3>>;
    case 4: return copy_rows<Index, Exactly<4>, 4>;
    case 8: return copy_rows<Index, Exactly<8>, 8>;
    case 16: return copy_rows<Index, Exactly<16>, 16>;
    default: break;
  }
  if (rows.row_bytes < 8) return copy_rows<Index, Moves<2, 4>>;
  if (rows.row_bytes < 16) return copy_rows<Index, Moves<2, 8>>;
  switch (ceil_div<i64>(rows.row_bytes, 16)) {
    case 2: return copy_rows<Index, Moves<2>>;
    case 3: return copy_rows<Index, Moves<3>>;
    case 4: return copy_rows<Index, Moves<4>>;
    case 5: return copy_rows<Index, Moves<5>>;
    case 6: return copy_rows<Index, Moves<6>>;
    default: return copy_rows<Index, AnySize>;
  }
}

// Copies the groups of the queries from `first` up to `end`.
template <class Index>
void copy_groups(const GatherProblem& problem, const char* missing, int first, int end) {
  const GatherParams& params = problem.params;
  const int element_bytes = size_of(problem.type);
  RowCopies job{};
  job.row_stride = params.features.row_stride * element_bytes;
  job.column_stride = params.features.column_stride * element_bytes;
  job.row_bytes = i64{params.channels} * element_bytes;
  job.missing = missing;
  const auto copy = copier_for<Index>(job, element_bytes);

  static constexpr Index none = -1;
  std::vector<Index> own_rows;
  const Rows& indices = params.indices;
  const bool evenly_spaced =
      params.width == 1 || indices.row_stride == params.width * indices.column_stride;
  for (int row = first, queries = 0; row < end; row += queries) {
    const Members members{params, row};
    const Cloud& of_queries = members.query_cloud;
    const int place = row - of_queries.first_row;
    if (!of_queries.holds(row)) {
      queries = std::min(end - row, params.queries.capacity - place);
      job.indices = &none;
      job.index_stride = 0;
    } else if (queries = std::min(end - row, of_queries.size - place); indices.data == nullptr) {
      own_rows.resize(queries);
      std::iota(own_rows.begin(), own_rows.end(), place);
      job.indices = own_rows.data();
      job.index_stride = 1;
    } else {
      if (!evenly_spaced) queries = 1;
      job.indices = indices.start_of<Index>(of_queries) + place * indices.row_stride;
      job.index_stride = params.width == 1 ? indices.row_stride : indices.column_stride;
    }
    job.cloud = members.cloud;
    job.is_large = job.cloud.size * job.row_bytes > 4 << 20;
    job.features = static_cast<const char*>(params.features.data) +
                   params.features.offset_of(members.cloud) * element_bytes;
    job.count = i64{queries} * params.width;
    job.out = static_cast<char*>(params.rows) + i64{row} * params.width * job.row_bytes;
    copy(job);
  }
}

void copy_groups(const GatherProblem& problem) {
  const GatherParams& params = problem.params;
  const int element_bytes = size_of(problem.type);
  std::vector<char> missing(i64{params.channels} * element_bytes);
  if (params.marks_missing) {
    with_stored(problem.type, [&]<class T>(T) {
      std::fill_n(reinterpret_cast<T*>(missing.data()), params.channels, params.missing<T>());
    });
  }
  const int queries = params.queries.rows;
  const i64 per_query = params.width * (std::ssize(missing) + 16) + 1;
  const int step = static_cast<int>(ceil_div<i64>(1 << 18, per_query));
  parallel_for(ceil_div(queries, step), threads_for(queries, step), [&](int task, int) {
    const int end = std::min(queries, (task + 1) * step);
    params.wide_indices ? copy_groups<i64>(problem, missing.data(), task * step, end)
                        : copy_groups<int>(problem, missing.data(), task * step, end);
  });
}

template <class Feature>
void mix_rows(const GatherProblem& problem, int query_row) {
  using Value = Widened<Feature>;
  constexpr int block = 512;  // channels
  const GatherParams& params = problem.params;
  const Members members{params, query_row};
  const Rows& features = params.features;
  auto* out = static_cast<Feature*>(params.rows) + i64{query_row} * params.channels;
  for (int first = 0; first < params.channels; first += block) {
    const int width = std::min(block, params.channels - first);
    const auto* start = features.start_of<Feature>(members.cloud) + first * features.column_stride;
    std::array<Value, block> sums;
    std::fill_n(sums.begin(), width, 0);
    for_each_weighted(problem, members, [&](int index, auto weight) {
      const Feature* row = start + index * features.row_stride;
      const auto factor = static_cast<Value>(weight);
      if (features.column_stride == 1) return add_row(sums.data(), row, width, factor);
      for (int c = 0; c < width; ++c) sums[c] += factor * widen(row[c * features.column_stride]);
    });
    for (int c = 0; c < width; ++c) out[first + c] = narrow<Feature>(sums[c]);
  }
}

template <class Feature>
void spread_rows(const GatherProblem& problem, const Feature* gradient, const Owner& owner,
                 Widened<Feature>* sums) {
  const GatherParams& params = problem.params;
  const i64 channels = params.channels;
  for (int query_row = 0; query_row < params.queries.rows; ++query_row) {
    if (query_row % 64 == 0) check_interrupt();
    const Members members{params, query_row};
    const auto spread = [&](int index, i64 row, auto weight) {
      if (const int target = members.cloud.first_row + index; index >= 0 && owner.owns(target)) {
        add_row(sums + target * channels, gradient + row * channels, channels,
                static_cast<Widened<Feature>>(weight));
      }
    };
    if (problem.weighting == Weighting::none) {
      for (int k = 0; k < params.width; ++k) {
        spread(members.index(k), i64{query_row} * params.width + k, 1);
      }
    } else {
      for_each_weighted(problem, members,
                        [&](int index, auto weight) { spread(index, query_row, weight); });
    }
  }
}

}  // namespace

void gather(const GatherProblem& problem) {
  const GatherParams& params = problem.params;
  prefer_huge_pages(params.rows, problem.output_rows() * params.channels * size_of(problem.type));
  if (problem.weighting == Weighting::none) return copy_groups(problem);
  const i64 per_query = i64{params.width} * (params.channels + 16) + 1;
  with_stored(problem.type, [&]<class Feature>(Feature) {
    parallel_each(params.queries.rows, static_cast<int>(ceil_div<i64>(1 << 16, per_query)),
                  [&](int row) { mix_rows<Feature>(problem, row); });
  });
}

void gather_backward(const GatherProblem& problem, const Gradients& gradients) {
  const GatherParams& params = problem.params;
  const i64 channels = params.channels;
  with_stored(problem.type, [&]<class Feature>(Feature) {
    scatter(
        static_cast<Feature*>(gradients.of_features), params.points.rows * channels,
        [&](auto* sums) {
          for_each_owner(channels * params.queries.rows * params.width, [&](const Owner& owner) {
            spread_rows(problem, static_cast<const Feature*>(gradients.of_output), owner, sums);
          });
        });
  });
}

}  // namespace vicino::cpu
