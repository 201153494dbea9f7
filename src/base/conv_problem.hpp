// A checked call of conv2d, as the back ends receive it.
#pragma once

#include <array>
#include <optional>
#include <ostream>
#include <string_view>

#include "base/tensor.hpp"
#include "conv/pack_params.hpp"
#include "vicino/conv.hpp"

namespace vicino {

struct ConvProblem {
  kernels::Layer layer;
  kernels::ConvParams params;
  kernels::Packing packing;  // what tiles could not read in place
  Device device;
};

// "tile 128x64x32 with 3 stages and 128 threads on the mma loop"
std::ostream& operator<<(std::ostream& out, const ConvConfig& config);

const char* name_of(ConvLoop loop);
std::optional<ConvLoop> loop_named(std::string_view name);

// Calls `visit` with values of the C++ types that store a convolution's inputs and its output.
template <class Visit>
void with_conv_types(kernels::Type type, Visit&& visit) {
  switch (type) {
    case kernels::Type::int8: return visit(kernels::i8{}, int{});
    case kernels::Type::float16: return visit(kernels::Float16{}, kernels::Float16{});
    case kernels::Type::bfloat16: return visit(kernels::BFloat16{}, kernels::BFloat16{});
    default: return visit(float{}, float{});
  }
}

}  // namespace vicino
