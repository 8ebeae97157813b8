"""Exports torchvision's models into the zoo, untrained: detectors with their post-processing, and
classifiers whose convolutions have groups.

python -m benchmarks.export_vision [NAME...]
"""

import sys
from functools import partial
from pathlib import Path

import torch
from torch import nn
from torchvision import models

from benchmarks.export_zoo import LEGACY_OPSET, Sample, export_classifier, main, photos


def calibrated(model: nn.Module, part: nn.Module) -> nn.Module:
    """Takes the batch norms' statistics from photographs, so that no layer's values die or blow up."""
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1.0
    with torch.no_grad():
        part.train()(torch.from_numpy(photos(4)))
    return model.eval()


class Classifier(nn.Module):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.model = models.get_model(name)

    def forward(self, pixel_values: torch.Tensor) -> torch.Tensor:
        return self.model(pixel_values)


def classifier(path: Path, *, name: str) -> Sample:
    return export_classifier(path, calibrated(model := Classifier(name), model))


def detector(path: Path, *, name: str, outputs: list[str], **options: object) -> Sample:
    """Only the TorchScript exporter takes these."""
    model = models.get_model(name, weights_backbone=None, num_classes=5, **options)
    model = calibrated(model, model.backbone)
    plain = {"mean": (0,) * 3, "std": (1,) * 3}
    first, second = photos(1, 240, 320, **plain)[0], photos(2, 300, 200, **plain)[1]
    axes = {"image": {1: "height", 2: "width"}} | {output: {0: "count"} for output in outputs}
    torch.onnx.export(
        model,
        ([torch.from_numpy(first)],),
        path,
        input_names=["image"],
        output_names=outputs,
        dynamic_axes=axes,
        opset_version=LEGACY_OPSET,
        dynamo=False,
    )
    return Sample({"image": first}, {"image": second})


RECIPES = {
    "regnet": partial(classifier, name="regnet_y_800mf"),
    "resnext": partial(classifier, name="resnext50_32x4d"),
    "mask_rcnn": partial(
        detector,
        name="maskrcnn_resnet50_fpn",
        outputs=["boxes", "labels", "scores", "masks"],
        min_size=256,
        max_size=384,
        rpn_post_nms_top_n_test=100,
        box_detections_per_img=10,
    ),
    "ssd": partial(
        detector,
        name="ssdlite320_mobilenet_v3_large",
        outputs=["boxes", "scores", "labels"],
        detections_per_img=20,
    ),
}

if __name__ == "__main__":
    sys.exit(main(RECIPES))
