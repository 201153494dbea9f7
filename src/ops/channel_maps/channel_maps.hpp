// The affines of a whole network's epilogues, from its live biases and norms.
#pragma once

#include "call/prepared.hpp"
#include "product/channel_maps.hpp"

namespace vicino::ops {

// Parallel lists. Entry i means
//   y = (((x + bias) - mean) * rsqrt(variance + epsilon) * weight + shift) * gain
// where an absent vector changes nothing. A vector has one axis, with any stride.
template <class View>
struct ChannelMapsArgs {
  std::vector<Maybe<View>> bias{}, mean{}, variance{}, weight{}, shift{}, gain{};
  std::vector<double> epsilon{};
  std::vector<std::int64_t> channels{};
  VICINO_FIELDS(ChannelMapsArgs, bias, mean, variance, weight, shift, gain, epsilon, channels)
};

// Its flat float32 output has each entry's scales and then its shifts, in rows that are padded with
// zeros to a multiple of 4.
struct ChannelMaps final : Operator {
  template <class View>
  using Args = ChannelMapsArgs<View>;
  static constexpr OpInfo info{.name = "channel_maps", .outputs = {"affines"}, .in_torch = false};

  explicit ChannelMaps(const Args<TensorView>& args);

  // On the device of the vectors, of which there must be one.
  static std::vector<TensorView> layouts(const Args<TensorView>& args);

  void on_cpu(Buffers& buffers) const override;
  Prepared plan(const Limits& limits) const override;

  struct Entry {
    kernels::ChannelMap map;
    std::vector<kernels::ChannelVector> vectors;
  };
  std::vector<Entry> entries;
};

}  // namespace vicino::ops
