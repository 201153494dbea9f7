// Turns biases, norms and gains into a scale and a shift for each channel. The whole list of a
// network's entries travels in the kernel's parameters, so it needs no table in GPU memory.
#pragma once

#include "ptx/convert.hpp"

namespace vicino::kernels {

inline constexpr int channel_map_threads = 256;

// In 12 bytes, so that more of them fit.
struct ChannelVector {
  u32 address[2];
  int stride_and_type;  // the Type is in the low two bits

  VICINO_INLINE float operator[](int channel) const {
    const i64 at = i64{channel} * (stride_and_type >> 2);
    const auto type = static_cast<Type>(stride_and_type & 3);
    const void* data = bit_cast<Pack<const void*, 1>>(address).at[0];
    if (type == Type::float32) return static_cast<const float*>(data)[at];
    const u16 bits = static_cast<const u16*>(data)[at];
    return type == Type::float16 ? widen(Float16{bits}) : widen(BFloat16{bits});
  }
};

// y = (((x + bias) - mean) / sqrt(variance + epsilon) * weight + shift) * gain
struct ChannelMap {
  enum Term { bias, mean, variance, weight, shift, gain, terms };

  u32 first_output;
  int channels;
  float epsilon;
  u16 first_vector;
  u16 present;  // a bit for each term

  VICINO_INLINE constexpr int pitch() const { return round_up(channels, 4); }

  // Writes one channel's scale and shift, or the zeros of the padding.
  VICINO_INLINE void write(const ChannelVector* vectors, int channel, float* out) const {
    float of[terms] = {0, 0, 0, 1, 0, channel < channels ? 1.0F : 0.0F};
    vectors += first_vector;
    VICINO_UNROLL
    for (int term = 0; term < terms; ++term) {
      if (channel < channels && (present >> term & 1) != 0) of[term] = (*vectors++)[channel];
    }
    const bool divides = channel < channels && (present >> variance & 1) != 0;
    const float scale = divides ? of[weight] / sqrtf(of[variance] + epsilon) : of[weight];
    out[first_output + channel] = scale * of[gain];
    out[first_output + pitch() + channel] = fmaf(of[bias] - of[mean], scale, of[shift]) * of[gain];
  }
};

// As many as fit in `bytes`, for batch norms of four vectors each.
template <int bytes>
struct ChannelMapParams {
  static constexpr int most_maps = (bytes - 8) / (sizeof(ChannelMap) + 4 * sizeof(ChannelVector));
  static constexpr int most_vectors = 4 * most_maps;

  float* out;
  ChannelMap maps[most_maps];
  ChannelVector vectors[most_vectors];
};

}  // namespace vicino::kernels
