#include "ops/ball_pool/ball_pool.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

namespace vicino::cpu {
namespace {

using namespace kernels;

// Reduces each ball's rows, and finds the winners if they are wanted.
class RowReducer final : public Collector {
 public:
  RowReducer(const PoolProblem& problem, const Rows& features, const BallSearch& search)
      : problem_(problem),
        tensors_(problem.tensors),
        features_(features),
        loops_(search.loops),
        element_size_(size_of(problem.feature_type)),
        recent_(search.threads()) {}

  // Prefetches only the first lines of rows that the last few balls did not have: more would evict
  // each other, and a long reduction prefetches for itself. A small cloud stays in the cache.
  void prefetch(const Ball& ball, int thread) override {
    constexpr int line = 64;
    constexpr int most_lines = 64;
    if (features_.column_stride != 1) return;
    const int bytes = std::min(problem_.channels * element_size_, 8 * line);
    const auto fetch = [bytes](const char* row) {
      for (int at = 0; at < bytes; at += line) __builtin_prefetch(row + at);
      __builtin_prefetch(row + bytes - 1);  // rows seldom start at a line
    };
    fetch(output_of(ball));
    if (bytes <= line / 4) return;  // the reduction's own loads cost no more than these would
    if (i64{ball.cloud.size} * problem_.channels * element_size_ <= 1 << 19) return;
    const int rows = std::min(count_of(ball), most_lines * line / std::max(bytes, line));
    int fresh[most_lines + 1];
    int count = 0;
    for (const int index : ball.indices.first(rows)) {
      fresh[count] = index;
      count += std::exchange(recent_[thread].indices[index & 511], index) != index ? 1 : 0;
    }
    const char* start = features_of(ball.cloud);
    for (int i = 0; i < count; ++i) fetch(start + fresh[i] * features_.row_stride * element_size_);
  }

  void collect(const Ball& ball, int /*thread*/) override {
    const i64 channels = problem_.channels;
    RowReduction rows{features_of(ball.cloud), features_.row_stride, features_.column_stride,
                      problem_.channels,       problem_.reduction,   ball.indices.data(),
                      count_of(ball),          output_of(ball),      nullptr};
    const auto reduce = (*loops_.reduce)[static_cast<int>(problem_.feature_type)];
    if (tensors_.counts != nullptr) tensors_.counts[ball.query_row] = rows.count;
    if (rows.count > 0) {
      reduce(rows);
    } else {
      with_stored(problem_.feature_type, [&]<class T>(T) {
        std::fill_n(static_cast<T*>(rows.out), channels, tensors_.empty_value<T>());
      });
    }
    if (tensors_.winners == nullptr) return;
    rows.winners = tensors_.winners + ball.query_row * channels;
    reduce(rows);
    const int first_row = rows.count > 0 ? ball.cloud.first_row : 0;
    for (i64 c = 0; c < channels; ++c) rows.winners[c] += first_row;
  }

 private:
  struct alignas(64) Recent {
    int indices[512];
  };

  static int count_of(const Ball& ball) { return static_cast<int>(ball.indices.size()); }

  char* output_of(const Ball& ball) const {
    return static_cast<char*>(tensors_.values) +
           i64{ball.query_row} * problem_.channels * element_size_;
  }

  const char* features_of(const Cloud& cloud) const {
    return static_cast<const char*>(features_.data) + features_.offset_of(cloud) * element_size_;
  }

  const PoolProblem& problem_;
  const PoolTensors& tensors_;
  Rows features_;
  const VectorLoops& loops_;
  int element_size_;
  std::vector<Recent> recent_;  // by thread
};

// Copies features whose channels are not adjacent, in tiles that stay in the cache.
template <class Word>
void copy_to_rows(const Batch& batch, const Rows& features, i64 channels, Word* to) {
  constexpr int rows = 256;
  constexpr int columns = 16;
  parallel_for(
      ceil_div(batch.rows, rows), threads_for(batch.rows * channels, 1 << 16), [&](int task, int) {
        for (int row = task * rows, end = std::min(batch.rows, row + rows); row < end;) {
          const Cloud cloud = batch.cloud_at(row);
          const int count = std::min(end, cloud.first_row + cloud.size) - row;
          for (i64 first = 0; first < channels; first += columns) {
            const i64 width = std::min<i64>(columns, channels - first);
            for (int i = 0; i < count; ++i) {
              const Word* from = features.start_of<Word>(cloud) + first * features.column_stride +
                                 (row + i - cloud.first_row) * features.row_stride;
              Word* out = to + (row + i) * channels + first;
              for (i64 c = 0; c < width; ++c) out[c] = from[c * features.column_stride];
            }
          }
          row += std::max(count, 1);
        }
      });
}

}  // namespace

void ball_pool(const PoolProblem& problem, const BallSearch& search) {
  const Batch& points = problem.search.params.points.batch;
  const i64 channels = problem.channels;
  Rows features = problem.tensors.features;
  Buffer<char> copy;
  // A strided row costs some twenty times its copy, so this pays unless few rows will be read.
  if (features.column_stride != 1 && channels >= 4 && i64{search.queries()} * 512 >= points.rows) {
    copy = Buffer<char>(points.rows * channels * size_of(problem.feature_type));
    with_stored(problem.feature_type, [&]<class T>(T) {
      copy_to_rows(points, features, channels, reinterpret_cast<Bits<T>*>(copy.data()));
    });
    features = {copy.data(), 0, channels, channels, 1};
  }
  RowReducer reducer(problem, features, search);
  search.run(reducer);
}

}  // namespace vicino::cpu
