"""Trains a small CNN on scikit-learn's handwritten digits, and quantises it for the RTL.

    python examples/digits_on_rtl.py
    npu simulate digits.npu digits.npy -o scores.npy

It writes the model, the images that it was not trained on, and their labels.
"""

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import nn

import torch_npu

HELD_OUT = 100

torch.manual_seed(0)
torch.set_num_threads(1)  # More only slow a model this small.
digits = load_digits()
order = torch.randperm(len(digits.images))
images = (torch.tensor(digits.images, dtype=torch.float32)[order] / 16).unsqueeze(1)
labels = torch.tensor(digits.target)[order]

# Strided convolutions take the place of pools, which the RTL lacks.
model = nn.Sequential(
    *(nn.Conv2d(1, 8, 3, padding=1), nn.ReLU()),
    *(nn.Conv2d(8, 16, 3, stride=2, padding=1), nn.ReLU()),
    *(nn.Conv2d(16, 32, 4), nn.ReLU()),
    *(nn.Flatten(), nn.Linear(32, 10)),
)
optimizer = torch.optim.Adam(model.parameters(), 1e-2)
for _ in range(300):
    batch = torch.randint(HELD_OUT, len(images), (64,))
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
    optimizer.step()

tests, *samples = images[: 6 * HELD_OUT].split(HELD_OUT)
program = torch.export.export(model.eval(), (tests,))
torch_npu.export(torch_npu.quantize(program, "int8", samples, target="rtl-8x8").program, "digits.npu")
np.save("digits.npy", tests.numpy())
np.save("labels.npy", labels[:HELD_OUT].numpy())
accuracy = (torch_npu.load("digits.npu")(tests).argmax(1) == labels[:HELD_OUT]).float().mean()
print(f"Wrote digits.npu, which is right for {accuracy:.0%} of the {HELD_OUT} images in digits.npy")
