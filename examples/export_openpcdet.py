"""Exports OpenPCDet's CenterPoint or PointPillars, from the points of one frame to its boxes.

Run it in OpenPCDet/tools:  PYTHONPATH=.. vicino run export_openpcdet.py CONFIG CHECKPOINT SCAN.bin

All layers are OpenPCDet's own modules. Only their steps that loop over the data in Python are
written again: the voxel generator, the scatter of pillars and the selection of boxes.
"""

import argparse
import logging
from typing import Any

import numpy as np
import torch
from pcdet.config import cfg, cfg_from_yaml_file
from pcdet.datasets import DatasetTemplate
from pcdet.models import build_network
from torch import Tensor, nn

import vicino

Found = tuple[Tensor, Tensor, Tensor]  # boxes, scores, and labels from 1


class Detector(nn.Module):
    def __init__(self, model: Any, config: Any) -> None:
        super().__init__()
        self.model, self.config, data = model, config.MODEL, model.dataset
        steps = {step.NAME: step for step in config.DATA_CONFIG.DATA_PROCESSOR}
        self.voxels = steps["transform_points_to_voxels"]
        self.low, self.grid = data.point_cloud_range[:3].tolist(), data.grid_size.tolist()

    def forward(self, points: Tensor) -> Found:
        model, voxels = self.model, self.voxels
        sites, voxel_of_point = vicino.voxelize(
            points[:, :3], voxels.VOXEL_SIZE, origin=self.low, shape=self.grid
        )
        # OpenPCDet drops the voxels past its limit. Here such a frame is an error.
        torch._check(sites.shape[0] <= voxels.MAX_NUMBER_OF_VOXELS["test"])
        members, counts = vicino.voxel_members(
            voxel_of_point, sites.shape[0], voxels.MAX_POINTS_PER_VOXEL
        )
        batch = {"voxels": vicino.group(points, members), "voxel_num_points": counts}
        batch = model.vfe({**batch, "voxel_coords": sites[:, [0, 3, 2, 1]], "batch_size": 1})
        if model.backbone_3d is None:
            grid = vicino.to_dense(
                batch["pillar_features"], batch["voxel_coords"], self.grid[::-1], 1
            )
            return self.from_anchors(
                model.dense_head(
                    model.backbone_2d({**batch, "spatial_features": grid.flatten(1, 2)})
                )
            )
        image = model.backbone_2d(model.map_to_bev_module(model.backbone_3d(batch)))
        shared = model.dense_head.shared_conv(image["spatial_features_2d"])
        tasks = [
            self.from_centres(head(shared), number)
            for number, head in enumerate(model.dense_head.heads_list)
        ]
        boxes, scores, labels, task = (torch.cat(parts) for parts in zip(*tasks, strict=True))
        return kept(boxes, scores, labels, self.config.DENSE_HEAD.POST_PROCESSING, task)

    def from_anchors(self, batch: dict[str, Tensor]) -> Found:
        options = self.config.POST_PROCESSING
        scores, labels = batch["batch_cls_preds"][0].sigmoid().max(1)
        scores, best = scores.topk(options.NMS_CONFIG.NMS_PRE_MAXSIZE)
        return kept(batch["batch_box_preds"][0, best], scores, labels[best] + 1, options)

    def from_centres(self, heads: dict[str, Tensor], task: int) -> tuple[Tensor, ...]:
        head, options = self.model.dense_head, self.config.DENSE_HEAD.POST_PROCESSING
        height, width = heads["hm"].shape[2:]
        scores, best = heads["hm"].float().sigmoid().flatten().topk(options.MAX_OBJ_PER_SAMPLE)
        cell = best % (height * width)
        at = {name: heads[name][0].flatten(1)[:, cell].T.float() for name in heads}
        steps = best.new_tensor(head.voxel_size[:2], dtype=torch.float32) * head.feature_map_stride
        xy = (
            torch.stack([cell % width, cell // width], 1) + at["center"]
        ) * steps + steps.new_tensor(self.low[:2])
        yaw = torch.atan2(at["rot"][:, 1:], at["rot"][:, :1])
        boxes = torch.cat(
            [xy, at["center_z"], at["dim"].exp(), yaw, *([at["vel"]] if "vel" in at else [])], 1
        )
        low, high = boxes.new_tensor(options.POST_CENTER_LIMIT_RANGE).view(2, 3)
        scores = scores.where(((boxes[:, :3] >= low) & (boxes[:, :3] <= high)).all(1), torch.nan)
        labels = head.class_id_mapping_each_head[task][best // (height * width)] + 1
        return boxes, scores, labels, torch.full_like(best, task)


def kept(boxes: Tensor, scores: Tensor, labels: Tensor, options: Any, task: Any = None) -> Found:
    """All that NMS keeps, best first. OpenPCDet also cuts that list at NMS_POST_MAXSIZE."""
    threshold = options.NMS_CONFIG.NMS_THRESH
    rows = vicino.nms(boxes[:, :7], scores, threshold, classes=task, min_score=options.SCORE_THRESH)
    return boxes[rows], scores[rows], labels[rows]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("config", "checkpoint", "scan"):
        parser.add_argument(name)
    parser.add_argument("--archs", nargs="*", default=[], help="GPUs to compile for, as in sm_87")
    parser.add_argument("-o", "--output", default="detector.vicino")
    options = parser.parse_args()
    cfg_from_yaml_file(options.config, cfg)
    data = DatasetTemplate(cfg.DATA_CONFIG, cfg.CLASS_NAMES, training=False)
    model = build_network(cfg.MODEL, len(cfg.CLASS_NAMES), data)
    model.load_params_from_file(options.checkpoint, logging.getLogger(), to_cpu=True)
    columns = data.point_feature_encoder.num_point_features
    points = torch.from_numpy(np.fromfile(options.scan, np.float32).reshape(-1, columns))
    detector = Detector(model, cfg).cuda().eval()  # OpenPCDet keeps its anchors on the GPU
    vicino.export(detector, options.output, points.cuda(), archs=options.archs)


if __name__ == "__main__":
    main()
