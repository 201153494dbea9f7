#include "ops/ball_pool/ball_pool.hpp"

#include <algorithm>
#include <cstring>

namespace vicino::cpu {
namespace {

using namespace kernels;

// Reduces each ball's rows, and finds the winners if they are wanted.
class RowReducer final : public Collector {
 public:
  RowReducer(const PoolProblem& problem, const VectorLoops& loops)
      : problem_(problem),
        tensors_(problem.tensors),
        loops_(loops),
        element_size_(size_of(problem.feature_type)) {}

  // Only the first lines: more would push each other out, and a long reduction overlaps its own.
  void prefetch(const Ball& ball) const override {
    constexpr int line = 64;
    constexpr int most_lines = 128;
    if (tensors_.features.column_stride != 1) return;
    const int bytes = std::min(problem_.channels * element_size_, 8 * line);
    const char* start = features_of(ball.cloud);
    const int rows = std::min(count_of(ball), most_lines * line / std::max(bytes, line));
    for (int i = 0; i <= rows; ++i) {
      const char* row =
          i == rows ? output_of(ball)
                    : start + ball.indices[i] * tensors_.features.row_stride * element_size_;
      for (int at = 0; at < bytes; at += line) __builtin_prefetch(row + at);
      __builtin_prefetch(row + bytes - 1);  // rows seldom start at a line
    }
  }

  void collect(const Ball& ball, int /*thread*/) override {
    const i64 channels = problem_.channels;
    RowReduction rows{features_of(ball.cloud),
                      tensors_.features.row_stride,
                      tensors_.features.column_stride,
                      problem_.channels,
                      problem_.reduction,
                      ball.indices.data(),
                      count_of(ball),
                      output_of(ball),
                      nullptr};
    const auto reduce = loops_.reduce[static_cast<int>(problem_.feature_type)];
    if (tensors_.counts != nullptr) tensors_.counts[ball.query_row] = rows.count;
    if (rows.count > 0) {
      reduce(rows);
    } else {
      std::memset(rows.out, 0, channels * element_size_);
    }
    if (tensors_.winners == nullptr) return;
    rows.winners = tensors_.winners + ball.query_row * channels;
    reduce(rows);
    const int first_row = rows.count > 0 ? ball.cloud.first_row : 0;
    for (i64 c = 0; c < channels; ++c) rows.winners[c] += first_row;
  }

 private:
  static int count_of(const Ball& ball) { return static_cast<int>(ball.indices.size()); }

  char* output_of(const Ball& ball) const {
    return static_cast<char*>(tensors_.values) +
           i64{ball.query_row} * problem_.channels * element_size_;
  }

  const char* features_of(const Cloud& cloud) const {
    return static_cast<const char*>(tensors_.features.data) +
           tensors_.features.offset_of(cloud) * element_size_;
  }

  const PoolProblem& problem_;
  const PoolTensors& tensors_;
  const VectorLoops& loops_;
  int element_size_;
};

}  // namespace

void ball_pool(const PoolProblem& problem, const BallSearch& search) {
  RowReducer reducer(problem, search.loops);
  search.run(reducer);
}

}  // namespace vicino::cpu
