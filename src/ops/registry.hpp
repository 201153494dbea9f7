// Every operator. One that is listed here gets its Python function, its torch operator and its type
// stub, and the tests of bad values then ask for its cases.
#pragma once

#include "ops/attention/attention.hpp"
#include "ops/ball_lists/ball_lists.hpp"
#include "ops/ball_pool/ball_pool.hpp"
#include "ops/box_iou/box_iou.hpp"
#include "ops/chamfer/chamfer.hpp"
#include "ops/cloud_sites/cloud_sites.hpp"
#include "ops/cluster/cluster.hpp"
#include "ops/conv2d/conv2d.hpp"
#include "ops/curve_order/curve_order.hpp"
#include "ops/curve_pool/curve_pool.hpp"
#include "ops/farthest_points/farthest_points.hpp"
#include "ops/gather/gather.hpp"
#include "ops/grouped_mlp/grouped_mlp.hpp"
#include "ops/knn/knn.hpp"
#include "ops/lift/lift.hpp"
#include "ops/merge_sites/merge_sites.hpp"
#include "ops/nms/nms.hpp"
#include "ops/normals/normals.hpp"
#include "ops/operator_list.hpp"
#include "ops/packed/packed.hpp"
#include "ops/points_in_boxes/points_in_boxes.hpp"
#include "ops/sparse_block/sparse_block.hpp"
#include "ops/sparse_conv/sparse_conv.hpp"
#include "ops/sparse_map/sparse_map.hpp"
#include "ops/to_dense/to_dense.hpp"
#include "ops/transformer_block/transformer_block.hpp"
#include "ops/voxel_lookup/voxel_lookup.hpp"
#include "ops/voxel_pool/voxel_pool.hpp"
#include "ops/voxelize/voxelize.hpp"
#include "ops/window_query/window_query.hpp"

namespace vicino::ops {

using Registry =
    OperatorList<BallPool, PoolGradient, BallQuery, RadiusSearch, Knn, Chamfer, Normals,
                 FarthestPoints, Gather, GatherGradient, Interpolate, Lift, GroupedMlp,
                 GroupedMlpGradient, Conv2d, ConvTranspose2d, Voxelize, VoxelPool, WindowSites,
                 SitePairs, SparseConv, SparseWeightGradient, SparseBlock, SparseBlockGradient,
                 SparseNorm, SparseNormGradient, ToDense, CloudOffsets, SizeOffsets, FillBalls,
                 BatchRows, BatchEdges, VoxelMembers, MemberPool, WindowQuery, BoxIou, Nms,
                 PointsInBoxes, BoxMembers, Cluster, FloodLists, CurveOrder, CloudSites, CurvePool,
                 PoolOrders, Attention, AttentionGradient, MergeSites, VoxelLookup,
                 TransformerBlock, TransformerBlockGradient>;

}  // namespace vicino::ops
