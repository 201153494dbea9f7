#include "gpu/conv_programs.hpp"

#include "conv/verify_params.hpp"
#include "gpu/instantiate.hpp"

namespace vicino::gpu {

using namespace kernels;

std::string literal(const Layer& layer) {
  const auto axis = [](const Axis& a) {
    return concat("{.taps = ", a.taps, ", .stride = ", a.stride, ", .dilation = ", a.dilation, "}");
  };
  constexpr std::array activations{"none", "relu", "silu", "gelu"};
  return concat(std::boolalpha, "Layer{\n    .type = ", literal(layer.type),
                ", .groups = ", layer.groups, ", .channels = ", layer.channels,
                ", .filters = ", layer.filters, ",\n    .y = ", axis(layer.y),
                ", .x = ", axis(layer.x), ",\n    .activation = Nonlinearity::",
                activations.at(static_cast<std::size_t>(layer.activation)),
                ", .bias = ", layer.bias, ", .residual = ", layer.residual,
                ", .dense_output = ", layer.dense_output, "}");
}

std::string literal(const DirectConv& config) {
  return concat("DirectConv{.layer = ", literal(config.layer), ",\n    .filters = ", config.filters,
                "}");
}

static std::string literal(const Tile& tile) {
  return concat("Tile{.type = ", literal(tile.type),
                ", .multiplier = Multiplier::", tile.multiplier == Multiplier::mma ? "mma" : "fma",
                ",\n         .m = ", tile.m, ", .n = ", tile.n, ", .k = ", tile.k,
                ", .stages = ", tile.stages, ", .threads = ", tile.threads, "}");
}

std::string literal(const TiledConv& config) {
  return concat("TiledConv{", literal(config.layer), ",\n    ", literal(config.tile), "}");
}

std::string literal(const StemConv& config) {
  return concat("StemConv{", literal(config.layer), ",\n    ", literal(config.tile), "}");
}

std::string literal(const HopperConv& config) {
  constexpr std::array loaders{"flat", "im2col", "halo"};
  return concat("HopperConv{.layer = ", literal(config.layer),
                ",\n    .loader = PatchKind::", loaders.at(static_cast<std::size_t>(config.loader)),
                ", .filters = ", config.filters, ", .rows = ", config.rows,
                ", .images = ", config.images, ",\n    .weight_slots = ", config.weight_slots,
                ", .patch_slots = ", config.patch_slots, ", .splits = ", config.splits, "}");
}

int cluster_of(const plan::ConvKernel& kernel) {
  const auto* hopper = std::get_if<HopperConv>(&kernel);
  return hopper != nullptr ? hopper->splits : 1;
}

cuda::Program pack_program(const Layer& layer) {
  return instantiate("conv/pack.cuh", literal(layer), "PackParams", {{"pack", pack_threads}});
}

cuda::Program conv_program(const plan::ConvKernel& kernel) {
  const ConvFamily& family = conv_families.at(kernel.index());
  return std::visit(
      [&](const auto& config) {
        cuda::Program program = instantiate(family.header, literal(config), family.params,
                                            {{family.function, config.block_threads(),
                                              config.resident_blocks(), cluster_of(kernel)}});
        program.shared_bytes = config.shared_bytes();
        return program;
      },
      kernel);
}

std::vector<cuda::Program> programs_of(const plan::ConvPlan& plan) {
  std::vector programs{conv_program(plan.kernel)};
  if (plan.packs()) programs.push_back(pack_program(plan.layer()));
  return programs;
}

cuda::Program verify_program(const Layer& layer) {
  return instantiate("conv/verify.cuh", literal(layer), "VerifyParams",
                     {{"fill_input", verify_threads},
                      {"fill_addend", verify_threads},
                      {"plain_conv", verify_threads},
                      {"compare", verify_threads}});
}

}  // namespace vicino::gpu
