"""DETR, from pixels to scored boxes, quantised for each chip and run from C."""

import runpy
from pathlib import Path

import recipe
import skimage.data
import torch
import torch.nn.functional as F

SIDE = 320
SURE, FOUND = 0.9, 0.5  # The scores of a float box that counts, and of one that matches it.


class Detector(torch.nn.Module):
    """Each row of its result is a box, as its centre and size, and then the probability of each class."""

    def __init__(self) -> None:
        super().__init__()
        self.network = runpy.run_path(str(Path(__file__).parents[1] / "export_detector.py"))["pretrained"]()
        self.statistics = torch.nn.Buffer(torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None])

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        mean, deviation = self.statistics
        found = self.network((pixels.permute(2, 0, 1)[None] / 255 - mean) / deviation)
        return torch.cat([found.pred_boxes[0], found.logits[0].softmax(1)[:, :-1]], 1)


def views(photograph: torch.Tensor) -> list[torch.Tensor]:
    """The whole of it, and its mirrored middle."""
    height, width = photograph.shape[:2]
    middle = photograph[height // 8 : -height // 8, width // 8 : -width // 8].flip(1)
    resized = (
        F.interpolate(x.permute(2, 0, 1)[None], SIDE, mode="bilinear", antialias=True) for x in (photograph, middle)
    )
    return [each[0].permute(1, 2, 0).contiguous() for each in resized]


def overlaps(box: torch.Tensor, others: torch.Tensor) -> torch.Tensor:
    """Intersection over union."""
    low = torch.maximum(box[:2] - box[2:] / 2, others[:, :2] - others[:, 2:] / 2)
    shared = (torch.minimum(box[:2] + box[2:] / 2, others[:, :2] + others[:, 2:] / 2) - low).clamp(min=0).prod(1)
    return shared / (box[2:].prod() + others[:, 2:].prod(1) - shared)


def matches(wanted: torch.Tensor, offered: torch.Tensor) -> list[float]:
    """For each sure box, its overlap with the best box of its class on offer."""
    found = []
    for row in wanted[wanted[:, 4:].amax(1) > SURE]:
        is_offered = offered[:, 4 + row[4:].argmax()] > FOUND
        found.append((overlaps(row[:4], offered[:, :4]) * is_offered).max().item())
    return found


@torch.no_grad()
def main(chips: list[str]) -> None:
    model, data = Detector().eval(), skimage.data
    left, right, _ = data.stereo_motorcycle()
    grey = data.camera()[..., None].repeat(3, 2)
    samples = [(x,) for each in (data.rocket(), data.astronaut(), left) for x in views(torch.tensor(each))]
    tests = [(x,) for each in (data.chelsea(), data.coffee(), grey, right) for x in views(torch.tensor(each))]
    expected = torch.stack([model(*each) for each in tests])

    def accuracy(printed: bytes) -> dict[str, float]:
        actual = torch.frombuffer(bytearray(printed), dtype=torch.float32).view_as(expected)
        kept = torch.tensor([each for pair in zip(expected, actual, strict=True) for each in matches(*pair)])
        added = sum(each < 0.5 for pair in zip(actual, expected, strict=True) for each in matches(*pair))
        found = kept[kept >= 0.5]
        return {"Boxes kept": len(found), "Of": len(kept), "Added": added, "Their overlap": found.mean().item()}

    found = recipe.report(chips, {"forward": recipe.Entry(model, samples)}, "run_each.c", tests, accuracy)
    assert all(each["Boxes kept"] >= 0.8 * each["Of"] > 0 for each in found)


if __name__ == "__main__":
    main(recipe.chosen_chips(__doc__))
