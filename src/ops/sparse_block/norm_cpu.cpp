// The passes of sparse/norm.hpp. A few whole rows at a time make one flat array of float32, and
// each channel's terms are repeated to that length, so the loops vectorise whatever the channels.
#include <vector>

#include "cpu/buffer.hpp"
#include "cpu/element_loops.hpp"
#include "cpu/parallel.hpp"
#include "ops/sparse_block/sparse_norm.hpp"

namespace vicino::cpu {
namespace {

using namespace kernels;
using Floats = std::vector<float>;

// From the sizes alone, so that the sums do not depend on the threads.
constexpr int stretch_values = 1 << 15;
constexpr int flat_values = 512;

// The usual activations get loops of their own, without a branch.
template <class Visit>
void with_activation(Nonlinearity activation, Visit visit) {
  using enum Nonlinearity;
  if (activation == none) return visit([] { return none; });
  if (activation == relu) return visit([] { return relu; });
  visit([=] { return activation; });
}

class Passes {
 public:
  Passes(const NormConfig& config, SparseNormParams& params)
      : config_(config),
        params_(params),
        flat_rows_(std::max(flat_values / params.channels, 1)),
        zeros_(flat_rows_ * params.channels) {
    params.cut_into_stretches(round_up(std::max(stretch_values / params.channels, 64), flat_rows_));
    stretches_ = Buffer<StretchSums>(i64{params.channels} * params.stretch_count);
    params.stretches = stretches_.data();
  }

  void take_statistics() const {
    if (params_.batches != nullptr) ++*params_.batches;
    sum_stretches([&](Stretch& stretch) {
      stretch.for_each_part([&](int count) {
        const float* x = stretch.read(params_.x, 0);
        if (stretch.pivots.empty()) {
          const float* site = stretch.first_site(x);
          if (site == nullptr) return;
          stretch.pivots = repeated([&](int c) { return site[c]; });
        }
        float* steps = stretch.spare(1);
        for (int i = 0; i < count; ++i) steps[i] = x[i] - stretch.pivots[i];
        stretch.clear_padding(steps);
        stretch.add(steps, steps);
      });
    });
    for (int c = 0; c < params_.channels; ++c)
      params_.set_statistics(c, totals(c), params_.running(c));
  }

  void take_terms() {
    mean_ = repeated([&](int c) { return params_.mean.get(c, 0); });
    scale_ = repeated([&](int c) { return params_.scale(c); });
    shift_ = repeated([&](int c) { return params_.shift.get(c, 0); });
  }

  void apply() const {
    for_each_stretch([&](Stretch& stretch) {
      stretch.for_each_part([&](int count) {
        const float* x = stretch.read(params_.x, 0);
        const float* residual = stretch.read(params_.residual, 1);
        float* out = stretch.spare(2);
        with_activation(config_.activation, [&](auto activation) {
#pragma omp simd
          for (int i = 0; i < count; ++i) {
            const float input = normalized(x[i] - mean_[i], scale_[i], shift_[i], residual[i]);
            out[i] = activate(activation(), input, params_.slope);
          }
        });
        stretch.clear_padding(out);
        stretch.write(params_.out, out);
      });
    });
  }

  void take_gradients() {
    sum_stretches([&](Stretch& stretch) {
      stretch.for_each_part([&](int count) {
        const auto [g, centred] = before_activation(stretch, count);
        stretch.add(g, centred);
      });
    });
    for (int c = 0; c < params_.channels; ++c) {
      const ChannelTotals<double> of_channel = totals(c);
      params_.set_gradients(c, of_channel);
      pulls_.push_back(params_.pull(params_.variance.get(c, 1), of_channel));
    }
  }

  void apply_gradient() const {
    const Floats level = repeated([&](int c) { return pulls_[c].level; });
    const Floats tilt = repeated([&](int c) { return pulls_[c].tilt; });
    for_each_stretch([&](Stretch& stretch) {
      stretch.for_each_part([&](int count) {
        const auto [g, centred] = before_activation(stretch, count);
        stretch.write(params_.of_residual, g);
        for (int i = 0; i < count; ++i)
          g[i] = scale_[i] * (g[i] - (level[i] + tilt[i] * centred[i]));
        stretch.clear_padding(g);
        stretch.write(params_.out, g);
      });
    });
  }

 private:
  // One thread's work on a stretch, a part of `flat_rows_` at a time.
  class Stretch {
   public:
    Stretch(const Passes& passes, int number)
        : passes_(passes),
          params_(passes.params_),
          row_(number * params_.stretch),
          end_(row_ + std::min(params_.stretch, params_.rows - row_)),
          memory_((spares + 2) * passes.zeros_.size()) {}

    // Calls `visit(values)` with each part's number of values.
    template <class Visit>
    void for_each_part(Visit visit) {
      for (; row_ < end_; row_ += rows_) {
        rows_ = std::min(passes_.flat_rows_, end_ - row_);
        padding_.clear();
        for (int r = 0; r < rows_; ++r) {
          if (!params_.padding.is_site(row_ + r)) padding_.push_back(r);
        }
        sites_ += rows_ - static_cast<int>(padding_.size());
        visit(rows_ * params_.channels);
      }
    }

    float* spare(int number) { return &memory_[number * passes_.zeros_.size()]; }

    // In place, or else in that spare array.
    const float* read(const Strided& tensor, int number) {
      if (tensor.data == nullptr) return passes_.zeros_.data();
      const Type type = passes_.config_.type;
      return static_cast<const float*>(element_loops().read(type, patch(tensor), spare(number)));
    }

    void write(void* tensor, const float* values) const {
      if (tensor == nullptr) return;
      element_loops().store(passes_.config_.type, patch({tensor, params_.channels, 1}), values);
    }

    const float* first_site(const float* values) const {
      for (int r = 0; r < rows_; ++r) {
        if (params_.padding.is_site(row_ + r)) return values + i64{r} * params_.channels;
      }
      return nullptr;
    }

    void clear_padding(float* values) const {
      for (const i64 r : padding_) std::fill_n(values + r * params_.channels, params_.channels, 0);
    }

    // Adds `terms` to the first sums, and their products with `factors` to the second.
    void add(const float* terms, const float* factors) {
      float* first = spare(spares);
      float* second = spare(spares + 1);
      const int count = rows_ * params_.channels;
#pragma omp simd
      for (int i = 0; i < count; ++i) {
        first[i] += terms[i];
        second[i] += terms[i] * factors[i];
      }
    }

    StretchSums sums(int channel) {
      double first = 0, second = 0;
      for (std::size_t i = channel; i < passes_.zeros_.size(); i += params_.channels) {
        first += spare(spares)[i];
        second += spare(spares + 1)[i];
      }
      return {static_cast<float>(sites_), pivots.empty() ? 0 : pivots[channel],
              static_cast<float>(first), static_cast<float>(second)};
    }

    Floats pivots;

   private:
    static constexpr int spares = 3;

    Patch patch(const Strided& tensor) const {
      const i64 offset = row_ * tensor.row_stride * size_of(passes_.config_.type);
      return {const_cast<char*>(static_cast<const char*>(tensor.data)) + offset, rows_,
              params_.channels, tensor.row_stride, tensor.column_stride};
    }

    const Passes& passes_;
    const SparseNormParams& params_;
    int row_, end_;
    int rows_ = 0;  // of this part
    int sites_ = 0;
    std::vector<int> padding_;  // rows of this part
    Floats memory_;
  };

  template <class OfChannel>
  Floats repeated(OfChannel of_channel) const {
    Floats values(zeros_.size());
    for (int c = 0; c < params_.channels; ++c) values[c] = of_channel(c);
    for (std::size_t i = params_.channels; i < values.size(); ++i)
      values[i] = values[i - params_.channels];
    return values;
  }

  // The gradient before the activation, and x less its mean. Both are zero for padding.
  std::pair<float*, float*> before_activation(Stretch& stretch, int count) const {
    const float* x = stretch.read(params_.x, 0);
    const float* residual = stretch.read(params_.residual, 1);
    const float* gradient = stretch.read(params_.gradient, 2);
    float* centred = stretch.spare(0);
    float* g = stretch.spare(2);
    with_activation(config_.activation, [&](auto activation) {
#pragma omp simd
      for (int i = 0; i < count; ++i) {
        const float step = x[i] - mean_[i];
        const float input = normalized(step, scale_[i], shift_[i], residual[i]);
        g[i] = through_activation(activation(), gradient[i], input, params_.slope);
        centred[i] = step;
      }
    });
    stretch.clear_padding(centred);
    stretch.clear_padding(g);
    return {g, centred};
  }

  template <class Visit>
  void for_each_stretch(Visit visit, bool keeps_sums = false) const {
    const int count = params_.stretch_count;
    parallel_for(count, threads_for(count, 2), [&](int number, int) {
      Stretch stretch(*this, number);
      visit(stretch);
      for (int c = 0; keeps_sums && c < params_.channels; ++c)
        params_.sums_of(c, number) = stretch.sums(c);
    });
  }

  template <class Visit>
  void sum_stretches(Visit visit) const {
    for_each_stretch(visit, true);
  }

  ChannelTotals<double> totals(int channel) const {
    ChannelTotals<double> totals{params_.sums_of(channel, 0).pivot};
    for (int i = 0; i < params_.stretch_count; ++i) totals.add(params_.sums_of(channel, i));
    return totals;
  }

  const NormConfig& config_;
  const SparseNormParams& params_;
  int flat_rows_;
  Floats zeros_;
  Floats mean_, scale_, shift_;
  std::vector<BatchPull> pulls_;
  Buffer<StretchSums> stretches_;
};

}  // namespace

void sparse_norm(const NormConfig& config, SparseNormParams params) {
  Passes passes(config, params);
  if (params.takes_batch) passes.take_statistics();
  passes.take_terms();
  passes.apply();
}

void sparse_norm_gradient(const NormConfig& config, SparseNormParams params) {
  Passes passes(config, params);
  passes.take_terms();
  passes.take_gradients();
  if (params.out != nullptr || params.of_residual != nullptr) passes.apply_gradient();
}

}  // namespace vicino::cpu
