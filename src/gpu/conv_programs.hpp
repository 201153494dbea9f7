// The source that instantiates each convolution kernel for one configuration.
#pragma once

#include "cuda/program.hpp"
#include "plan/conv_plan.hpp"

namespace vicino::gpu {

struct ConvFamily {
  const char* header;
  const char* function;
  const char* params;
};

// In the order of plan::ConvKernel.
inline constexpr std::array<ConvFamily, 4> conv_families{
    {{"conv/direct.cuh", "direct_conv", "ConvParams"},
     {"conv/tiled.cuh", "tiled_conv", "ConvParams"},
     {"conv/stem.cuh", "stem_conv", "ConvParams"},
     {"conv/hopper.cuh", "hopper_conv", "HopperParams"}}};

// As C++ expressions.
std::string literal(const kernels::Layer& layer);
std::string literal(const kernels::StemConv& config);
std::string literal(const kernels::DirectConv& config);
std::string literal(const kernels::TiledConv& config);
std::string literal(const kernels::HopperConv& config);

int cluster_of(const plan::ConvKernel& kernel);  // in blocks

cuda::Program pack_program(const kernels::Layer& layer);
cuda::Program conv_program(const plan::ConvKernel& kernel);

// Its kernels, in order: fill_input, fill_addend, plain_conv, compare.
cuda::Program verify_program(const kernels::Layer& layer);

// All that a plan runs.
std::vector<cuda::Program> programs_of(const plan::ConvPlan& plan);

}  // namespace vicino::gpu
