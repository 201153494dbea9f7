#include "ops/grouped_mlp/cpu_products.hpp"

#include "cpu/parallel.hpp"

namespace vicino::cpu {
namespace {

using namespace kernels;

const ConvLoops& loops() { return *supported_loops().front()->conv; }

}  // namespace

int padded_width(int columns) { return round_up(columns, loops().panel); }

Panels::Panels(const float* matrix, int columns, int depth, int column_step, int k_step)
    : depth_(depth), width_(padded_width(columns)), values_(i64{width_} * depth) {
  const int panel = loops().panel;
  parallel_each(width_ / panel, ceil_div(1 << 11, std::max(depth, 1)), [&](i64 number) {
    float* to = &values_[number * panel * depth];
    for (i64 k = 0; k < depth; ++k) {
      for (i64 j = number * panel; j < (number + 1) * panel; ++j)
        *to++ = j < columns ? matrix[j * column_step + k * k_step] : 0;
    }
  });
}

void Panels::multiply(const RowBlock& rows, float* out) const {
  static constexpr std::array<float, 64> zeros{};
  const ConvLoops& simd = loops();
  std::array<const float*, tile_rows> inputs{};
  for (int i = 0; i < tile_rows; ++i)
    inputs[i] = rows.data + i64{std::min(i, rows.count - 1)} * rows.pitch;
  for (i64 column = 0; column < width_; column += simd.panel) {
    for (i64 row = 0; row < rows.count; row += simd.pixels) {
      simd.multiply_float32(
          {.first_channel = 0,
           .taps = 1,
           .channels = depth_,
           .filters = simd.panel,
           .weights = &values_[column * depth_],
           .inputs = &inputs[row],
           .to = {.bias = zeros.data(), .out = out + row * width_ + column, .pitch = width_}});
    }
  }
}

WeightParts::WeightParts(int tasks, int filters, int channels)
    : filters_(filters), channels_(channels), width_(padded_width(channels)), parts_(tasks) {}

void WeightParts::add(int task, const RowBlock& of_sums, const RowBlock& inputs) {
  const int panel = loops().panel;
  Buffer<float>& part = parts_[task];
  if (channels_ == 0) return;
  if (part.data() == nullptr) {
    part = Buffer<float>(i64{filters_} * width_);
    std::fill_n(part.data(), i64{filters_} * width_, 0);
  }
  std::vector<const float*> columns(filters_);
  std::vector<float*> outputs(filters_);
  for (int f = 0; f < filters_; ++f) {
    columns[f] = of_sums.data + f;
    outputs[f] = &part[i64{f} * width_];
  }
  std::vector<float> packed(i64{inputs.count} * panel);
  for (int first = 0; first < channels_; first += panel) {
    for (i64 i = 0; i < inputs.count; ++i) {
      std::copy_n(inputs.data + i * inputs.pitch + first, std::min(panel, channels_ - first),
                  &packed[i * panel]);
    }
    loops().add_products({.count = filters_,
                          .depth = inputs.count,
                          .inputs = columns.data(),
                          .step = of_sums.pitch,
                          .panel = packed.data(),
                          .outputs = outputs.data(),
                          .first_column = first});
  }
}

void WeightParts::write(float* gradient, int pitch) const {
  if (channels_ == 0) return;
  parallel_each(filters_, ceil_div(1 << 12, channels_), [&](i64 f) {
    float* to = gradient + f * pitch;
    std::fill_n(to, channels_, 0);
    for (const Buffer<float>& part : parts_) {
      for (int c = 0; c < channels_; ++c) to[c] += part[f * width_ + c];
    }
  });
}

Tasks::Tasks(int count)
    : count(count),
      share(std::max(round_up(ceil_div(count, 64), tile_rows), 2 * tile_rows)),
      size(ceil_div(count, share)) {}

}  // namespace vicino::cpu
