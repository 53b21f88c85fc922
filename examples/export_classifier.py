"""Writes what classify.c needs into a folder: ResNet-50 with its preprocessing, a photograph, and the labels."""

import sys
from pathlib import Path

import PIL.Image
import skimage.data
import torch
import torch.nn.functional as F
import transformers

import torch_npu


class Classifier(torch.nn.Module):
    def __init__(self, network: torch.nn.Module) -> None:
        super().__init__()
        self.network = network
        self.statistics = torch.nn.Buffer(torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None])

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        image = F.interpolate(pixels.permute(2, 0, 1)[None] / 255, 224, mode="bilinear", antialias=True)
        mean, deviation = self.statistics
        return self.network((image - mean) / deviation).logits[0].softmax(0)


def main(folder: Path) -> None:
    network = transformers.ResNetForImageClassification.from_pretrained("microsoft/resnet-50")
    photograph = skimage.data.chelsea()[:, 75:375].copy()
    folder.mkdir(parents=True, exist_ok=True)
    PIL.Image.fromarray(photograph).save(folder / "cat.ppm")
    labels = network.config.id2label
    (folder / "labels.txt").write_text("".join(f"{labels[index]}\n" for index in range(len(labels))))
    program = torch.export.export(Classifier(network).eval(), (torch.from_numpy(photograph),))
    torch_npu.export(program, folder / "resnet50.npu")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "."))
