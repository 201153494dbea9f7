#pragma once

#include <cstddef>
#include <optional>

#include "vicino/points.hpp"

// A box is a row (x, y, z, length, width, height, yaw) of any floating type, with z at its centre
// and yaw in radians, anticlockwise from +x. Inputs may have any strides, and outputs are
// contiguous.
namespace vicino {

struct BoxIouOptions {
  bool bev = false;     ///< compare the footprints, as seen from above, and not the volumes
  bool paired = false;  ///< compare each row of `a` only with the same row of `b`
};

/// The intersection over union of boxes (N,7) and (M,7). `out` is (N,M), or (N) if paired; it is
/// float64 if an input is, and otherwise float32. A box without area, or with a NaN, overlaps
/// nothing. It needs no workspace.
void box_iou(const TensorView& a, const TensorView& b, const TensorView& out,
             const BoxIouOptions& options = {}, const Execution& execution = {});

struct NmsInputs {
  TensorView boxes;                     ///< (N,7)
  TensorView scores;                    ///< (N), of any floating type; a NaN drops its box
  std::optional<TensorView> classes{};  ///< (N), int32 or int64; only equal ones compete
};

struct NmsOptions {
  double threshold;                   ///< a kept box suppresses those whose IoU is above this
  std::optional<double> min_score{};  ///< boxes below it are dropped
};

/// Both are int32.
struct NmsOutputs {
  TensorView rows;    ///< (capacity): the best kept rows, best first, padded with -1
  TensorView needed;  ///< with no axes: the number of kept boxes, whether or not they fit
};

std::size_t nms_workspace_size(const NmsInputs& inputs);

/// Greedy non-maximum suppression on the footprints' IoU. Ties go to the lowest row. It never
/// waits for the GPU.
void nms(const NmsInputs& inputs, const NmsOptions& options, const NmsOutputs& outputs,
         const Execution& execution = {});

/// For each point, the lowest box of its cloud that holds it, or -1. Faces count as inside. The
/// boxes are a batch of the points' form, and `out` is int32, (P) or (B,P). It needs no workspace.
void points_in_boxes(const Clouds& points, const Clouds& boxes, const TensorView& out,
                     const Execution& execution = {});

struct ClusterOptions {
  std::int64_t min_size = 1;           ///< the points of a smaller cluster get -1
  std::optional<TensorView> labels{};  ///< int32 or int64, one for each point; only equal ones join
};

std::size_t cluster_workspace_size(const Clouds& points);

/// Euclidean clustering: the connected components of points at most `radius` apart. `out` is int32,
/// (P) or (B,P). Clusters are numbered through the whole batch, in the order of their first points.
void cluster(const Clouds& points, double radius, const TensorView& out,
             const ClusterOptions& options = {}, const Execution& execution = {});

}  // namespace vicino
