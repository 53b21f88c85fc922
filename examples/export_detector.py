"""Writes what detect.c needs into a folder: DETR from pixels to the boxes that it is sure of, and a photograph."""

import json
import sys
from pathlib import Path

import huggingface_hub
import PIL.Image
import skimage.data
import torch
import torch.nn.functional as F
import transformers

import torch_npu

NAME = "facebook/detr-resnet-50"
# From the checkpoint's names for its ResNet to those of transformers' own, which needs no other library.
RENAMES = {
    r"model\.conv1\.": "model.embedder.embedder.convolution.",
    r"model\.bn1\.": "model.embedder.embedder.normalization.",
    **{rf"model\.layer{stage + 1}\.": f"model.encoder.stages.{stage}.layers." for stage in range(4)},
    **{rf"\.conv{layer + 1}\.": f".layer.{layer}.convolution." for layer in range(3)},
    **{rf"\.bn{layer + 1}\.": f".layer.{layer}.normalization." for layer in range(3)},
    r"downsample\.0": "shortcut.convolution",
    r"downsample\.1": "shortcut.normalization",
}


def pretrained() -> transformers.DetrForObjectDetection:
    settings = json.loads(Path(huggingface_hub.hf_hub_download(NAME, "config.json")).read_text())
    backbone = transformers.ResNetConfig(out_features=["stage4"])
    config = transformers.DetrConfig(backbone_config=backbone, id2label=settings["id2label"])
    return transformers.DetrForObjectDetection.from_pretrained(NAME, config=config, key_mapping=RENAMES)


class Detector(torch.nn.Module):
    """Gives a row for each box: its left, top, right and bottom in pixels, its probability and its class."""

    def __init__(self, network: torch.nn.Module) -> None:
        super().__init__()
        self.network = network
        self.statistics = torch.nn.Buffer(torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None])

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        mean, deviation = self.statistics
        found = self.network(
            (F.interpolate(pixels.permute(2, 0, 1)[None] / 255, 512, mode="bilinear") - mean) / deviation
        )
        scores, classes = found.logits[0].softmax(1)[:, :-1].max(1)
        centres, sides = found.pred_boxes[0].chunk(2, 1)
        corners = torch.cat([centres - sides / 2, centres + sides / 2], 1) * torch.tensor([*pixels.shape[1::-1]] * 2)
        return torch.cat([corners, scores[:, None], classes[:, None]], 1)[scores > 0.9]


def main(folder: Path) -> None:
    network, photograph = pretrained(), skimage.data.coffee()
    folder.mkdir(parents=True, exist_ok=True)
    PIL.Image.fromarray(photograph).save(folder / "coffee.ppm")
    labels = network.config.id2label
    (folder / "objects.txt").write_text("".join(f"{labels[index]}\n" for index in range(len(labels))))
    program = torch.export.export(Detector(network).eval(), (torch.from_numpy(photograph),))
    torch_npu.export(program, folder / "detr.npu")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "."))
