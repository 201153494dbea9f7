// Folds rows of features into their voxels.
#include <type_traits>

#include "cpu/parallel.hpp"
#include "cpu/vectors/vector.hpp"
#include "cpu/voxel_loops.hpp"

namespace vicino::cpu {
namespace {

using namespace kernels;

constexpr int short_sum = VoxelFold::short_sum;

template <class T>
struct Sums {
  using Feature = T;
  using Accumulator = Widened<T>;
  static constexpr bool adds = true;

  template <int lanes>
  VICINO_INLINE void add(Accumulator* to, const T* from) const {
    using V = Vector<Accumulator, lanes>;
#ifdef __F16C__
    if constexpr (same<T, Float16> && lanes <= 8) {
      __m128i halves{};
      __builtin_memcpy(&halves, from, sizeof(T) * lanes);
      const __m256 wide = _mm256_cvtph_ps(halves);
      return store(to, load<V>(to) + load<V>(&wide));
    } else if constexpr (same<T, Float16>) {
      add<lanes / 2>(to, from);
      return add<lanes / 2>(to + lanes / 2, from + lanes / 2);
    }
#endif
    if constexpr (lanes == 1) {
      *to += widen(*from);
    } else if constexpr (same<T, Accumulator>) {
      store(to, load<V>(to) + load<V>(from));
    } else {
#pragma omp simd
      for (int c = 0; c < lanes; ++c) to[c] += widen(from[c]);
    }
  }
};

// A maximum of unsigned keys, which rise with the values. -0 is below +0, every NaN has the highest
// key, and no value has 0, at which the accumulators start. A minimum negates its values.
template <class T>
struct Extremes {
  using Feature = T;
  using Accumulator = std::make_unsigned_t<Bits<T>>;
  static constexpr bool adds = false;
  static constexpr Bits<T> sign = ~magnitude_mask<T>;
  static constexpr int sign_bit = 8 * sizeof(T) - 1;

  Bits<T> negation;  // `sign` or 0

  template <int lanes>
  VICINO_INLINE auto keys_of(const T* from) const {
    using Signed = Choose<lanes == 1, Bits<T>, Vector<Bits<T>, lanes>>;
    using Keys = Choose<lanes == 1, Accumulator, Vector<Accumulator, lanes>>;
    const Signed bits = load<Signed>(from) ^ negation;
    const Signed is_nan = (infinity_bits<T> - (bits & magnitude_mask<T>)) >> sign_bit;
    const Signed keys = (bits ^ (bits >> sign_bit | sign)) | is_nan;
    return __builtin_bit_cast(Keys, keys);
  }

  template <int lanes>
  VICINO_INLINE void add(Accumulator* to, const T* from) const {
    const auto keys = keys_of<lanes>(from);
    const auto held = load<std::remove_const_t<decltype(keys)>>(to);
    store(to, keys > held ? keys : held);
  }

  VICINO_INLINE Bits<T> value_of(Bits<T> key) const {
    const Bits<T> bits = key ^ (~key >> sign_bit | sign) ^ negation;
    return key == 0 ? 0 : (key == -1 ? magnitude_mask<T> : bits);
  }
};

// Whole vectors, and then halves of them. Overlapping ones would stall on the last row's stores.
template <int lanes, class Fold>
VICINO_INLINE void add_row(const Fold& fold, typename Fold::Accumulator* to,
                           const typename Fold::Feature* from, int channels) {
  int done = 0;
  if constexpr (lanes * sizeof(*to) == vector_bytes) {
    for (; done + lanes <= channels; done += lanes)
      fold.template add<lanes>(to + done, from + done);
  } else if (channels >= lanes) {
    fold.template add<lanes>(to, from);
    done = lanes;
  }
  if constexpr (lanes > 1) {
    if (done < channels) add_row<lanes / 2>(fold, to + done, from + done, channels - done);
  }
}

template <class Accumulator>
[[gnu::noinline]] void add_to_totals(const VoxelFold& job, int voxel, Accumulator* sums) {
  const bool is_first = job.counts[voxel] == short_sum;
  if (is_first)
    job.total_of_voxel[voxel] = __atomic_fetch_add(job.totals_taken, 1, __ATOMIC_RELAXED);
  double* totals = job.totals + i64{job.total_of_voxel[voxel]} * job.channels;
  for (int c = 0; c < job.channels; ++c) {
    totals[c] = (is_first ? 0 : totals[c]) + sums[c];
    sums[c] = 0;
  }
}

// For a row that is not this task's.
VICINO_INLINE void skip(const VoxelFold& job, i64 index) {
  if (index < -1 || index >= job.voxel_of.voxels) job.refuse(job.voxel_of);
}

// With `fixed` above 0, rows have so many adjacent channels.
template <int fixed, class Index, class Fold>
[[gnu::noinline]] void add_rows(const VoxelFold& job, const Fold fold, int first_row, int end_row) {
  using Accumulator = typename Fold::Accumulator;
  const int channels = fixed > 0 ? fixed : job.channels;
  const i64 first = job.first;
  const u64 voxels = job.end - first;
  const int most = job.most;
  const i64 index_stride = job.voxel_of.indices.stride;
  const i64 row_stride = job.features.row_stride;
  const i64 column_stride = fixed > 0 ? 1 : job.features.column_stride;
  int* counts = job.counts + first;
  auto* accumulators = static_cast<Accumulator*>(job.accumulators) + first * channels;
  const auto* index =
      static_cast<const Index*>(job.voxel_of.indices.data) + first_row * index_stride;
  const auto* from = &job.features.at<typename Fold::Feature>(first_row, 0);
  for (int left = end_row - first_row; left > 0;
       --left, index += index_stride, from += row_stride) {
    const u64 voxel = static_cast<u64>(*index) - first;
    if (voxel >= voxels) [[unlikely]] {
      skip(job, *index);
      continue;
    }
    const int count = counts[voxel] + 1;
    if (count > most) [[unlikely]]
      continue;
    counts[voxel] = count;
    Accumulator* to = accumulators + voxel * channels;
    if (column_stride == 1) {
      add_row<vector_bytes / sizeof(Accumulator)>(fold, to, from, channels);
    } else {
      for (int c = 0; c < channels; ++c) fold.template add<1>(to + c, from + c * column_stride);
    }
    if (Fold::adds && count % short_sum == 0) [[unlikely]]
      add_to_totals(job, static_cast<int>(first + voxel), to);
  }
}

// One dense channel without a cap. Making an extreme's key takes longer than using it, so keys are
// made by whole vectors, a strip ahead.
template <class Index, class Fold>
[[gnu::noinline]] void add_column(const VoxelFold& job, const Fold fold, int first_row,
                                  int end_row) {
  using Accumulator = typename Fold::Accumulator;
  constexpr int lanes = vector_bytes / sizeof(Accumulator);
  constexpr int strip = 16;
  const u64 voxels = job.voxel_of.voxels;
  int* counts = job.counts;
  auto* accumulators = static_cast<Accumulator*>(job.accumulators);
  for (; first_row + strip <= end_row; first_row += strip) {
    const auto* indices = static_cast<const Index*>(job.voxel_of.indices.data) + first_row;
    const auto* features =
        static_cast<const typename Fold::Feature*>(job.features.data) + first_row;
    [[maybe_unused]] Accumulator keys[strip];
    if constexpr (!Fold::adds) {
      for (int i = 0; i < strip; i += lanes)
        store(keys + i, fold.template keys_of<lanes>(features + i));
      asm("" : : "r"(keys) : "memory");  // loading a key is faster than taking it from a vector
    }
    VICINO_UNROLL
    for (int i = 0; i < strip; ++i) {
      const u64 voxel = indices[i];
      if (voxel >= voxels) [[unlikely]] {
        skip(job, indices[i]);
        continue;
      }
      Accumulator& held = accumulators[voxel];
      if constexpr (Fold::adds) {
        held += features[i];
        if (++counts[voxel] % short_sum == 0) [[unlikely]]
          add_to_totals(job, static_cast<int>(voxel), &held);
      } else {
        held = keys[i] > held ? keys[i] : held;
        ++counts[voxel];
      }
    }
  }
  add_rows<0, Index>(job, fold, first_row, end_row);
}

template <class Index, class Fold>
void add_rows(const VoxelFold& job, const Fold fold, int first, int end) {
  if constexpr (sizeof(typename Fold::Feature) >= 4) {
    switch (job.features.column_stride == 1 ? job.channels : 0) {
      case 1:
        if (job.features.row_stride == 1 && job.voxel_of.indices.stride == 1 &&
            job.most == no_index && job.end - job.first == job.voxel_of.voxels)
          return add_column<Index>(job, fold, first, end);
        return add_rows<1, Index>(job, fold, first, end);
      case 2: return add_rows<2, Index>(job, fold, first, end);
      case 3: return add_rows<3, Index>(job, fold, first, end);
      case 4: return add_rows<4, Index>(job, fold, first, end);
      default: break;
    }
  } else if (job.channels == 1) {
    return add_rows<1, Index>(job, fold, first, end);
  }
  add_rows<0, Index>(job, fold, first, end);
}

template <class Fold>
void accumulate(const VoxelFold& job, const Fold fold) {
  const i64 row_bytes = job.channels * sizeof(typename Fold::Accumulator);
  const i64 voxels = job.end - job.first;
  memset(static_cast<char*>(job.accumulators) + job.first * row_bytes, 0, voxels * row_bytes);
  memset(job.counts + job.first, 0, voxels * sizeof(int));
  const int step = ceil_div(1 << 20, job.channels);
  for (int first = 0; first < job.voxel_of.rows; first += step) {
    check_interrupt();
    const int end = clamp(first + step, 0, job.voxel_of.rows);
    job.voxel_of.indices.wide ? add_rows<i64>(job, fold, first, end)
                              : add_rows<int>(job, fold, first, end);
  }
}

// Turns the accumulators of some voxels into their values.
template <int fixed, class T>
void finish_sums(const VoxelFold job, int first, int end) {
  using Value = Widened<T>;
  const i64 channels = fixed > 0 ? fixed : job.channels;
  const bool is_mean = job.reduction == Reduction::mean;
  int all_bits = 0;
  for (int voxel = first; voxel < end; ++voxel) all_bits |= job.counts[voxel];
  if (all_bits < short_sum && !is_mean && same<T, Value>) return;
  if (all_bits < short_sum && !is_mean) {
#pragma omp simd
    for (i64 i = first * channels; i < end * channels; ++i)
      static_cast<T*>(job.values)[i] = narrow<T>(static_cast<const Value*>(job.accumulators)[i]);
    return;
  }
  if (all_bits < short_sum && fixed == 1) {
#pragma omp simd
    for (int voxel = first; voxel < end; ++voxel) {
      const int count = job.counts[voxel];
      const int divisor = count + static_cast<int>(count == 0);
      static_cast<T*>(job.values)[voxel] =
          narrow<T>(static_cast<const Value*>(job.accumulators)[voxel] / Value(divisor));
    }
    return;
  }
  for (int voxel = first; voxel < end; ++voxel) {
    const int count = job.counts[voxel];
    const Value* sums = static_cast<const Value*>(job.accumulators) + voxel * channels;
    T* values = static_cast<T*>(job.values) + voxel * channels;
    const int divisor = is_mean ? count + static_cast<int>(count == 0) : 1;
    if (count < short_sum) {
#pragma omp simd
      for (i64 c = 0; c < channels; ++c) values[c] = narrow<T>(sums[c] / Value(divisor));
      continue;
    }
    const double* totals = job.totals + job.total_of_voxel[voxel] * channels;
    for (i64 c = 0; c < channels; ++c)
      values[c] = narrow<T>(static_cast<Value>((totals[c] + sums[c]) / divisor));
  }
}

// The lowest row that holds each value. Both zeros are equal, and so are all NaNs. A row past a
// voxel's cap is above the one that gave the value, so it never wins.
template <class T>
void find_winners(const VoxelFold job) {
  const i64 channels = job.channels;
  memset(job.winners + job.first * channels, 0xff, (job.end - job.first) * channels * sizeof(int));
  for (int row = job.voxel_of.rows - 1; row >= 0; --row) {
    if (row % 4096 == 0) check_interrupt();
    const i64 voxel = job.voxel_of.indices[row];
    if (voxel < job.first || voxel >= job.end) continue;
    const auto* values = static_cast<const Bits<T>*>(job.values) + voxel * channels;
    const T* from = &job.features.at<T>(row, 0);
    int* winners = job.winners + voxel * channels;
    const auto compare = [&](i64 column_stride) {
#pragma omp simd
      for (i64 c = 0; c < channels; ++c) {
        const auto bits = bit_cast<Bits<T>>(from[c * column_stride]);
        const bool both_nan =
            ((bits & magnitude_mask<T>) > infinity_bits<T>)&(values[c] == magnitude_mask<T>);
        const bool both_zero = ((bits | values[c]) & magnitude_mask<T>) == 0;
        const int wins = -static_cast<int>((bits == values[c]) | both_nan | both_zero);
        winners[c] = (row & wins) | (winners[c] & ~wins);
      }
    };
    job.features.column_stride == 1 ? compare(1) : compare(job.features.column_stride);
  }
}

template <class T>
void fold_as(const VoxelFold& job) {
  if (adds(job.reduction)) {
    accumulate(job, Sums<T>{});
    const auto finish = job.channels == 1
                            ? finish_sums<1, T>
                            : (job.channels == 3 ? finish_sums<3, T> : finish_sums<0, T>);
    constexpr int strip = 256;  // voxels
    for (int first = job.first; first < job.end; first += strip)
      finish(job, first, clamp(first + strip, 0, job.end));
    return;
  }
  const Extremes<T> fold{job.reduction == Reduction::min ? Extremes<T>::sign : Bits<T>{0}};
  accumulate(job, fold);
  auto* values = static_cast<Bits<T>*>(job.values);
  const i64 end = i64{job.end} * job.channels;
  for (i64 i = i64{job.first} * job.channels; i < end; ++i) values[i] = fold.value_of(values[i]);
  if (job.winners != nullptr) find_winners<T>(job);
}

void fold(const VoxelFold& job) {
  switch (job.type) {
    case Type::float32: return fold_as<float>(job);
    case Type::float64: return fold_as<double>(job);
    case Type::float16: return fold_as<Float16>(job);
    default: return fold_as<BFloat16>(job);
  }
}

}  // namespace

namespace VICINO_LEVEL {
void find_cells(const PointCells& source, int first, int rows, Site* sites);  // in cells.cpp
extern const VoxelLoops voxels{fold, find_cells};
}  // namespace VICINO_LEVEL

}  // namespace vicino::cpu
