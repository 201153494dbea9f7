#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>

#include "vicino/conv.hpp"
#include "vicino/kernel.hpp"
#include "vicino/points.hpp"

namespace vicino {

/// One number for each axis of a sparse grid. Its sites are int32 rows (cloud, i, j, k), and a row
/// whose cloud is -1 is padding.
using Cells = std::array<std::int64_t, 3>;

struct VoxelGrid {
  std::array<double, 3> size;
  std::array<double, 3> origin{};
  std::optional<Cells> shape{};  ///< without one, cells run from -2^30 to just under 2^30
};

/// Contiguous int32 tensors.
struct VoxelOutputs {
  TensorView sites;           ///< (capacity,4), padded; a row for each point is always enough
  TensorView voxel_of_point;  ///< shaped like the points but for the last axis; -1 for none
  TensorView needed;          ///< with no axes: the number of sites, whether or not they fit
};

/// The bytes of workspace that `voxelize` needs; 0 on the CPU.
std::size_t voxelize_workspace_size(const Clouds& points);

/// Finds the cells `floor((p - origin) / size)` that hold points, in the order of their first.
void voxelize(const Clouds& points, const VoxelGrid& grid, const VoxelOutputs& outputs,
              const Execution& execution = {});

std::size_t merge_sites_workspace_size(const TensorView& sites);

/// Finds the distinct sites (cloud, floor(cell / stride)), in the order of their first rows. Sites
/// may repeat, and `outputs.voxel_of_point` gets an entry for each of their rows.
void merge_sites(const TensorView& sites, const Cells& stride, const VoxelOutputs& outputs,
                 const Execution& execution = {});

std::size_t interpolate_voxels_workspace_size(const TensorView& sites, const Clouds& points);

/// Interpolates `features` (V,C) trilinearly at the points, between the centres of their `sites`
/// (V,4). An empty cell counts as zeros, and the grid's shape is not used. `out` is contiguous, and
/// shaped like the points but for its C channels.
void interpolate_voxels(const TensorView& features, const TensorView& sites, const Clouds& points,
                        const VoxelGrid& grid, const TensorView& out,
                        const Execution& execution = {});

struct VoxelPoolOptions {
  Reduce reduce = Reduce::mean;
  bool deterministic = false;                ///< sums have the same bits on every run
  std::optional<std::int64_t> max_points{};  ///< reduce only this many rows of a voxel, the lowest
};

std::size_t voxel_pool_workspace_size(const TensorView& features, const TensorView& voxel_of_point,
                                      std::int64_t count, const VoxelPoolOptions& options = {});

/// Reduces the rows of `features` (N,C) that have the same index, into `out` (count,C). Indices are
/// (N), int32 or int64, and -1 is skipped. A batch is (B,P,C) and (B,P), with no gap between
/// clouds.
void voxel_pool(const TensorView& features, const TensorView& voxel_of_point, const TensorView& out,
                const VoxelPoolOptions& options = {}, const Execution& execution = {});

/// Lists the lowest rows of each voxel in `members` (count,K), in order and padded with -1, and
/// their number in `counts` (count). Both are contiguous int32. It needs no workspace.
void voxel_members(const TensorView& voxel_of_point, const TensorView& members,
                   const TensorView& counts, const Execution& execution = {});

std::size_t to_dense_workspace_size(const TensorView& features, const TensorView& sites,
                                    const TensorView& out);

/// Writes `features` (V,C) at their `sites` (V,4) in `out` (B,C,I,J,K), which may have any strides,
/// and zeros elsewhere. A cell gets its first row.
void to_dense(const TensorView& features, const TensorView& sites, const TensorView& out,
              const Execution& execution = {});

/// The window has conv3d's meanings. Its sides go up to 32, and its taps up to 4,096.
struct SparseMapOptions {
  Cells kernel;
  Cells stride{1, 1, 1};
  Cells padding{0, 0, 0};
  Cells dilation{1, 1, 1};
  bool submanifold = false;  ///< the output sites are the input's, and the kernel is centred
  std::optional<Cells> shape{};
  std::optional<std::int64_t> capacity{};    ///< there are exactly so many output sites, padded
  std::optional<TensorView> output_sites{};  ///< the map leads to these, with no row twice
};

/// Which sites a sparse convolution joins, for all layers of one window. Copies share it.
class SparseMap {
 public:
  /// The bytes of device memory that a map needs to be built in; 0 on the CPU.
  static std::size_t storage_size(const TensorView& sites, const SparseMapOptions& options);

  /// On a GPU the map is built on the stream and lives in the workspace, which must outlast its
  /// use. A map that finds its output sites without a capacity waits for the GPU, and allocates its
  /// own memory.
  SparseMap(const TensorView& sites, const SparseMapOptions& options,
            const Execution& execution = {});

  TensorView sites() const;            ///< the output's; the caller's view unless it found them
  std::optional<Cells> shape() const;  ///< the output's
  std::optional<TensorView> needed() const;  ///< as in VoxelOutputs; if it found its sites

  struct Data;  ///< private to the library
  const Data& data() const { return *data_; }

 private:
  std::shared_ptr<const Data> data_;
};

/// All of one type, float16, bfloat16 or float32, with any strides.
struct SparseConvInputs {
  TensorView features;                   ///< (V,C), a row for each site
  TensorView weight;                     ///< (F,K0*K1*K2,C)
  std::optional<TensorView> bias{};      ///< (F)
  std::optional<TensorView> residual{};  ///< like the output
};

struct SparseConvOptions {
  Activation activation = Activation::none;
  bool inverse = false;          ///< from the map's output sites back to its input sites
  double negative_slope = 0.01;  ///< of leaky_relu
};

std::size_t sparse_conv_workspace_size(const SparseConvInputs& inputs, const SparseMap& map,
                                       const SparseConvOptions& options = {});

/// out = activation(conv3d's value + bias + residual) at each site, and 0 for padding. It is
/// contiguous, and aligned to 16 bytes on a GPU.
void sparse_conv(const SparseConvInputs& inputs, const SparseMap& map, const TensorView& out,
                 const SparseConvOptions& options = {}, const Execution& execution = {});

/// Verifies and times this layer's tiles on the map, with data of its own, and remembers the
/// fastest for later calls and processes. It allocates device memory and waits, so it cannot be
/// captured.
TileTuning tune_sparse_conv(const SparseConvInputs& inputs, const SparseMap& map,
                            const SparseConvOptions& options = {},
                            const TuningProgress& progress = {});

}  // namespace vicino
