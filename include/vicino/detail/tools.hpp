// What Vicino's own Python layer, command line and benchmarks need beyond the public API.
// Nothing in vicino::detail is stable.
#pragma once

#include <array>
#include <cstddef>
#include <filesystem>
#include <string>
#include <vector>

#include "vicino/conv.hpp"
#include "vicino/points.hpp"

namespace vicino::detail {

struct Card {
  std::string name;
  int arch;       // 90 for sm_90
  int code_path;  // differs from `arch` under VICINO_ARCH
  int multiprocessors;
  std::size_t memory;
};

// These two throw an Error that says why there is none.
std::vector<Card> cards();
std::string nvrtc_description();

bool has_driver();

// Throws an Error that says why, if no kernel could run on the card.
void check_card(int ordinal);

// Empty if VICINO_BUNDLE is not set.
std::string bundle_description();

// Compiles recorded programs into a bundle's bytes. Only the calling thread reports progress.
std::string make_bundle(const std::vector<std::string>& sources, int arch,
                        const std::function<void(int done, int total)>& progress);

std::string cpu_vector_level();
int cpu_threads();
std::string cache_folder();

// Folders that may hold NVIDIA's wheels, and torch.
void set_package_folders(std::vector<std::filesystem::path> folders);

enum class Role { points, queries, features, indices };

// Checks lengths or offsets while they are still on the host. Only the shape of `xyz` is read.
void check_batch(const Clouds& clouds, Role role);

enum class Width { max_neighbors, k, count };

// Checks the size of an output's last axis, before there is an output.
int check_width(std::int64_t size, Width which);

// The coordinates that an index keeps.
Clouds snapshot_of(const PointIndex& index);

// The kernels that `ball_pool` would launch; 0 on the CPU.
int ball_pool_launches(const Points& points, const Clouds& queries, const TensorView& features,
                       double radius, const PoolOptions& options);

// `ball_pool` by brute force, on the CPU.
void reference_ball_pool(const Clouds& points, const Clouds& queries, const TensorView& features,
                         double radius, const PoolOutputs& outputs, const PoolOptions& options);

// In ConvLoop's order.
inline constexpr std::array conv_loop_names{"auto", "direct", "fma", "mma",
                                            "stem", "im2col", "halo"};

// The configuration that `conv2d` would use on a card.
std::optional<ConvConfig> chosen_conv_config(const ConvInputs& inputs, const ConvOptions& options);

// A self-contained .cu file for a convolution without bias and residual. Needs no GPU.
std::string conv_source(const ConvInputs& inputs, const ConvOptions& options,
                        const std::optional<ConvConfig>& config, int arch);

}  // namespace vicino::detail
