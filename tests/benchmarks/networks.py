"""Networks that have been timed on real chips, rebuilt with no weights. Only PyTorch is needed.

Each of ``NETWORKS`` is a function here too, for ``npu estimate networks.py:resnet50``. It gives a module in eval mode
and its inputs, all on the meta device. published/README.md says which variant each chip ran.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, TypeAlias

import torch
from torch import Tensor, nn

Maker: TypeAlias = Callable[[], nn.Module]
Built: TypeAlias = tuple[nn.Module, tuple[Tensor, ...]]

# Parts.


def conv(
    inputs: int,
    outputs: int,
    kernel: int | tuple[int, int] = 1,
    stride: int = 1,
    groups: int = 1,
    act: Maker = nn.ReLU,
    norm: bool = True,
    padded: bool = True,
) -> nn.Sequential:
    """A convolution, a batch norm or else a bias, and an activation."""
    size = (kernel, kernel) if isinstance(kernel, int) else kernel
    padding = (size[0] // 2, size[1] // 2) if padded else (0, 0)
    product = nn.Conv2d(inputs, outputs, size, stride, padding, groups=groups, bias=not norm)
    return nn.Sequential(product, nn.BatchNorm2d(outputs) if norm else nn.Identity(), act())


def head(channels: int, classes: int = 1000) -> nn.Sequential:
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, classes))


def eighths(channels: float) -> int:
    """The nearest multiple of 8 that is not more than a tenth smaller."""
    rounded = max(8, int(channels + 4) // 8 * 8)
    return rounded + 8 * (rounded < 0.9 * channels)


class Sum(nn.Module):
    def __init__(self, *body: nn.Module, shortcut: nn.Module | None = None) -> None:
        super().__init__()
        self.body, self.shortcut = nn.Sequential(*body), shortcut or nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return self.shortcut(x) + self.body(x)


class Concat(nn.ModuleList):
    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([branch(x) for branch in self], 1)


class Excite(nn.Module):
    def __init__(self, channels: int, squeezed: int, act: Maker = nn.ReLU, gate: Maker = nn.Sigmoid) -> None:
        super().__init__()
        self.squeeze = conv(channels, squeezed, act=act, norm=False)
        self.expand = conv(squeezed, channels, act=gate, norm=False)

    def forward(self, x: Tensor) -> Tensor:
        return x * self.expand(self.squeeze(x.mean((2, 3), keepdim=True)))


class Apply(nn.Module):
    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, x: Tensor) -> Tensor:
        return self.function(x)


# Plain and residual networks.


def vgg(depths: Sequence[int]) -> nn.Module:
    layers: list[nn.Module] = []
    channels = 3
    for width, depth in zip((64, 128, 256, 512, 512), depths, strict=True):
        layers += [conv(width if i else channels, width, 3, norm=False) for i in range(depth)] + [nn.MaxPool2d(2)]
        channels = width
    dense = [nn.Linear(512 * 49, 4096), nn.ReLU(), nn.Linear(4096, 4096), nn.ReLU(), nn.Linear(4096, 1000)]
    return nn.Sequential(*layers, nn.Flatten(), *dense)


def repvgg(depths: Sequence[int], width: float, last_width: float) -> nn.Module:
    """As deployed, with its branches merged."""
    widths = [int(64 * width), int(128 * width), int(256 * width), int(512 * last_width)]
    channels = min(64, widths[0])
    layers = [conv(3, channels, 3, 2, norm=False)]
    for outputs, depth in zip(widths, depths, strict=True):
        layers += [conv(outputs if i else channels, outputs, 3, 1 if i else 2, norm=False) for i in range(depth)]
        channels = outputs
    return nn.Sequential(*layers, head(channels))


def residual(inputs: int, middle: int, outputs: int, stride: int, groups: int = 1, basic: bool = False) -> nn.Module:
    if basic:
        body = [conv(inputs, outputs, 3, stride), conv(outputs, outputs, 3, act=nn.Identity)]
    else:
        body = [conv(inputs, middle), conv(middle, middle, 3, stride, groups), conv(middle, outputs, act=nn.Identity)]
    changes = inputs != outputs or stride > 1
    shortcut = conv(inputs, outputs, 1, stride, act=nn.Identity) if changes else None
    return nn.Sequential(Sum(*body, shortcut=shortcut), nn.ReLU())


def resnet(depths: Sequence[int], middle: int = 64, groups: int = 1, basic: bool = False) -> nn.Module:
    """Version 1.5: a stage's first 3x3 convolution has the stride."""
    layers: list[nn.Module] = [conv(3, 64, 7, 2), nn.MaxPool2d(3, 2, 1)]
    channels = 64
    for stage, depth in enumerate(depths):
        outputs = (64 if basic else 256) << stage
        for i in range(depth):
            layers.append(residual(channels, middle << stage, outputs, 2 if stage and not i else 1, groups, basic))
            channels = outputs
    return nn.Sequential(*layers, head(channels))


def slim_resnet(depths: Sequence[int], preactivated: bool) -> nn.Module:
    """TensorFlow-Slim's versions 1 and 2: a stage's last block has the stride."""
    bare = partial(conv, act=nn.Identity, norm=not preactivated)
    layers: list[nn.Module] = [(bare if preactivated else conv)(3, 64, 7, 2), nn.MaxPool2d(3, 2, 1)]
    channels = 64
    for stage, depth in enumerate(depths):
        middle, outputs = 64 << stage, 256 << stage
        for i in range(depth):
            stride = 2 if stage < 3 and i == depth - 1 else 1
            body = [conv(channels, middle), conv(middle, middle, 3, stride), bare(middle, outputs)]
            shortcut = bare(channels, outputs) if i == 0 else nn.MaxPool2d(1, 2) if stride > 1 else None
            if not preactivated:
                layers += [Sum(*body, shortcut=shortcut), nn.ReLU()]
            elif i == 0:
                layers += [nn.BatchNorm2d(channels), nn.ReLU(), Sum(*body, shortcut=shortcut)]
            else:
                layers.append(Sum(nn.BatchNorm2d(channels), nn.ReLU(), *body, shortcut=shortcut))
            channels = outputs
    return nn.Sequential(*layers, *[nn.BatchNorm2d(channels), nn.ReLU()] * preactivated, head(channels, 1001))


def regnet_x_3_2gf() -> nn.Module:
    layers: list[nn.Module] = [conv(3, 32, 3, 2)]
    channels = 32
    for width, depth in ((96, 2), (192, 6), (432, 15), (1008, 2)):
        layers += [residual(width if i else channels, width, width, 1 if i else 2, width // 48) for i in range(depth)]
        channels = width
    return nn.Sequential(*layers, head(channels))


def densenet121() -> nn.Module:
    layers: list[nn.Module] = [conv(3, 64, 7, 2), nn.MaxPool2d(3, 2, 1)]
    channels = 64
    for stage, depth in enumerate((6, 12, 24, 16)):
        for _ in range(depth):
            grown = [nn.BatchNorm2d(channels), nn.ReLU(), conv(channels, 128), nn.Conv2d(128, 32, 3, 1, 1, bias=False)]
            layers.append(Concat([nn.Identity(), nn.Sequential(*grown)]))
            channels += 32
        layers += [nn.BatchNorm2d(channels), nn.ReLU()]
        if stage < 3:
            layers += [nn.Conv2d(channels, channels // 2, 1, bias=False), nn.AvgPool2d(2)]
            channels //= 2
    return nn.Sequential(*layers, head(channels))


def squeezenet(channels: int, kernel: int, pools_before: Sequence[int]) -> nn.Module:
    plain = partial(conv, norm=False)
    layers: list[nn.Module] = [plain(3, channels, kernel, 2, padded=False)]
    for i in range(8):
        thin = 16 * (i // 2 + 1)
        if i in pools_before:
            layers.append(nn.MaxPool2d(3, 2, ceil_mode=True))
        layers += [plain(channels, thin), Concat([plain(thin, 4 * thin), plain(thin, 4 * thin, 3)])]
        channels = 8 * thin
    return nn.Sequential(*layers, plain(channels, 1000), nn.AdaptiveAvgPool2d(1), nn.Flatten())


# Networks of depthwise convolutions.


def mobilenet_v1() -> nn.Module:
    layers, channels = [conv(3, 32, 3, 2, act=nn.ReLU6)], 32
    for outputs in (64, 128, 128, 256, 256, *[512] * 6, 1024, 1024):
        stride = 2 if outputs > channels > 32 else 1
        layers += [conv(channels, channels, 3, stride, channels, nn.ReLU6), conv(channels, outputs, act=nn.ReLU6)]
        channels = outputs
    return nn.Sequential(*layers, head(channels))


def mobileone(*widths: float, excited: bool = False) -> nn.Module:
    """As deployed, with its branches merged."""
    channels = min(64, int(64 * widths[0]))
    layers: list[nn.Module] = [conv(3, channels, 3, 2, norm=False)]
    for stage, (depth, first_excited) in enumerate(((2, 2), (8, 8), (10, 5), (1, 0))):
        width = int((64 << stage) * widths[stage])
        for i in range(depth):
            for outputs, kernel, stride, groups in ((channels, 3, 1 if i else 2, channels), (width, 1, 1, 1)):
                layers.append(conv(channels, outputs, kernel, stride, groups, nn.Identity, norm=False))
                layers += [Excite(outputs, outputs // 16)] * (excited and i >= first_excited) + [nn.ReLU()]
            channels = width
    return nn.Sequential(*layers, head(channels))


def inverted(
    inputs: int, middle: int, outputs: int, kernel: int, stride: int, act: Maker, excite: nn.Module | None = None
) -> nn.Module:
    body = [
        conv(inputs, middle, act=act) if middle != inputs else nn.Identity(),
        conv(middle, middle, kernel, stride, middle, act),
        excite or nn.Identity(),
        conv(middle, outputs, act=nn.Identity),
    ]
    return Sum(*body) if inputs == outputs and stride == 1 else nn.Sequential(*body)


# A stage is a kernel, an expansion, outputs, a count of blocks, and the first one's stride.
Stages: TypeAlias = Sequence[tuple[int, int, int, int, int]]
MOBILENET_V2 = [(3, 1, 16, 1, 1), (3, 6, 24, 2, 2), (3, 6, 32, 3, 2), (3, 6, 64, 4, 2), (3, 6, 96, 3, 1),
                (3, 6, 160, 3, 2), (3, 6, 320, 1, 1)]  # fmt: skip
MNASNET_B1 = [(3, 1, 16, 1, 1), (3, 3, 24, 3, 2), (5, 3, 40, 3, 2), (5, 6, 80, 3, 2), (3, 6, 96, 2, 1),
              (5, 6, 192, 4, 2), (3, 6, 320, 1, 1)]  # fmt: skip
MNASNET_A1 = [(3, 1, 16, 1, 1), (3, 6, 24, 2, 2), (5, 3, 40, 3, 2), (3, 6, 80, 4, 2), (3, 6, 112, 2, 1),
              (5, 6, 160, 3, 2), (3, 6, 320, 1, 1)]  # fmt: skip
EFFICIENTNET_B0 = [(3, 1, 16, 1, 1), (3, 6, 24, 2, 2), (5, 6, 40, 2, 2), (3, 6, 80, 3, 2), (5, 6, 112, 3, 1),
                   (5, 6, 192, 4, 2), (3, 6, 320, 1, 1)]  # fmt: skip
EDGETPU = [(3, 4, 24, 1, 1), (3, 8, 32, 2, 2), (3, 8, 48, 4, 2), (5, 8, 96, 5, 2), (5, 8, 144, 4, 1), (5, 8, 192, 2, 2)]


def inverted_net(stages: Stages, act: Maker, width: float = 1, excited: Sequence[int] = ()) -> nn.Module:
    channels, last = eighths(32 * width), eighths(1280 * max(1, width))
    layers: list[nn.Module] = [conv(3, channels, 3, 2, act=act)]
    for stage, (kernel, expansion, outputs, count, stride) in enumerate(stages):
        for i in range(count):
            middle = channels * expansion
            excite = Excite(middle, channels // 4, act) if stage in excited else None
            layers.append(inverted(channels, middle, eighths(outputs * width), kernel, 1 if i else stride, act, excite))
            channels = eighths(outputs * width)
    return nn.Sequential(*layers, conv(channels, last, act=act), head(last))


def efficientnet_edgetpu(width: float, depth: float) -> nn.Module:
    """As released for TensorFlow: in the first three stages, the projection has the stride, and not the expansion."""
    channels, last = eighths(32 * width), eighths(1280 * width)
    layers: list[nn.Module] = [conv(3, channels, 3, 2)]
    for stage, (kernel, expansion, outputs, count, first_stride) in enumerate(EDGETPU):
        outputs = eighths(outputs * width)
        for i in range(math.ceil(count * depth)):
            middle, stride = expansion * (channels if stage else outputs), 1 if i else first_stride
            if stage < 3:
                body = [conv(channels, middle, kernel), conv(middle, outputs, 1, stride, act=nn.Identity)]
                layers.append(Sum(*body) if stage and i else nn.Sequential(*body))
            else:
                layers.append(inverted(channels, middle, outputs, kernel, stride, nn.ReLU))
            channels = outputs
    return nn.Sequential(*layers, conv(channels, last), head(last, 1001))


# A block is a kernel, middle channels, outputs, a stride, and whether it has an Excite.
V3_LARGE = [(3, 16, 16, 1, 0), (3, 64, 24, 2, 0), (3, 72, 24, 1, 0), (5, 72, 40, 2, 1), *[(5, 120, 40, 1, 1)] * 2,
            (3, 240, 80, 2, 0), (3, 200, 80, 1, 0), *[(3, 184, 80, 1, 0)] * 2, (3, 480, 112, 1, 1), (3, 672, 112, 1, 1),
            (5, 672, 160, 2, 1), *[(5, 960, 160, 1, 1)] * 2]  # fmt: skip
V3_SMALL = [(3, 16, 16, 2, 1), (3, 72, 24, 2, 0), (3, 88, 24, 1, 0), (5, 96, 40, 2, 1), *[(5, 240, 40, 1, 1)] * 2,
            (5, 120, 48, 1, 1), (5, 144, 48, 1, 1), (5, 288, 96, 2, 1), *[(5, 576, 96, 1, 1)] * 2]  # fmt: skip


def mobilenet_v3(blocks: Stages, relu_blocks: int, hidden: int) -> nn.Module:
    layers: list[nn.Module] = [conv(3, 16, 3, 2, act=nn.Hardswish)]
    channels = 16
    for i, (kernel, middle, outputs, stride, excited) in enumerate(blocks):
        excite = Excite(middle, eighths(middle // 4), gate=nn.Hardsigmoid) if excited else None
        act = nn.ReLU if i < relu_blocks else nn.Hardswish
        layers.append(inverted(channels, middle, outputs, kernel, stride, act, excite))
        channels = outputs
    layers += [conv(channels, 6 * channels, act=nn.Hardswish), head(6 * channels, hidden), nn.Hardswish()]
    return nn.Sequential(*layers, nn.Linear(hidden, 1000))


def shufflenet_v2(*widths: int) -> nn.Module:
    layers: list[nn.Module] = [conv(3, 24, 3, 2), nn.MaxPool2d(3, 2, 1)]
    channels = 24
    for width, depth in zip(widths, (4, 8, 4), strict=False):
        half = width // 2
        for i in range(depth):
            left: nn.Module
            if i:
                left, right = Apply(lambda x: x.chunk(2, 1)[0]), [Apply(lambda x: x.chunk(2, 1)[1]), conv(half, half)]
            else:
                left = nn.Sequential(conv(channels, channels, 3, 2, channels, nn.Identity), conv(channels, half))
                right = [conv(channels, half)]
            right += [conv(half, half, 3, 1 if i else 2, half, nn.Identity), conv(half, half)]
            layers.append(Concat([left, nn.Sequential(*right)]))
            layers.append(Apply(lambda x: x.unflatten(1, (2, -1)).transpose(1, 2).flatten(1, 2)))
        channels = width
    return nn.Sequential(*layers, conv(channels, widths[-1]), head(widths[-1]))


# The Inception family. A step is a convolution, a pool, or a list of branches that are concatenated.


class C(NamedTuple):
    outputs: int
    kernel: int | tuple[int, int] = 1
    stride: int = 1
    padded: bool = True


Step: TypeAlias = "C | nn.Module | list[list[Step]]"
V = partial(C, padded=False)
AVERAGE, HALVE = nn.AvgPool2d(3, 1, 1), nn.MaxPool2d(3, 2)
ROW3, COLUMN3, ROW7, COLUMN7 = (1, 3), (3, 1), (1, 7), (7, 1)


def chain(channels: int, steps: Sequence[Step], norm: bool = True) -> tuple[nn.Sequential, int]:
    layers: list[nn.Module] = []
    for step in steps:
        if isinstance(step, C):
            layers.append(conv(channels, step.outputs, step.kernel, step.stride, norm=norm, padded=step.padded))
            channels = step.outputs
        elif isinstance(step, list):
            branches = [chain(channels, branch, norm) for branch in step]
            layers.append(Concat(module for module, _ in branches))
            channels = sum(outputs for _, outputs in branches)
        else:
            layers.append(step)
    return nn.Sequential(*layers), channels


def classifier(steps: Sequence[Step], norm: bool = True) -> nn.Module:
    body, channels = chain(3, steps, norm)
    return nn.Sequential(body, head(channels))


def googlenet(caffe: bool) -> nn.Module:
    """Caffe's has 5x5 kernels and response norms. The later ports have 3x3 kernels and batch norms."""

    def mixed(a: int, b0: int, b1: int, c0: int, c1: int, d: int) -> Step:
        return [[C(a)], [C(b0), C(b1, 3)], [C(c0), C(c1, 5 if caffe else 3)], [nn.MaxPool2d(3, 1, 1), C(d)]]

    pool, norm = nn.MaxPool2d(3, 2, ceil_mode=True), nn.LocalResponseNorm(5) if caffe else nn.Identity()
    steps: list[Step] = [C(64, 7, 2), pool, norm, C(64), C(192, 3), norm, pool]
    steps += [mixed(64, 96, 128, 16, 32, 32), mixed(128, 128, 192, 32, 96, 64), pool]
    steps += [mixed(192, 96, 208, 16, 48, 64), mixed(160, 112, 224, 24, 64, 64), mixed(128, 128, 256, 24, 64, 64)]
    steps += [mixed(112, 144, 288, 32, 64, 64), mixed(256, 160, 320, 32, 128, 128), pool if caffe else nn.MaxPool2d(2)]
    steps += [mixed(256, 160, 320, 32, 128, 128), mixed(384, 192, 384, 48, 128, 128)]
    return classifier(steps, norm=not caffe)


def fork(outputs: int) -> Step:
    return [[C(outputs, ROW3)], [C(outputs, COLUMN3)]]


def inception_v3() -> nn.Module:
    steps: list[Step] = [V(32, 3, 2), V(32, 3), C(64, 3), HALVE, C(80), V(192, 3), HALVE]
    for n in (32, 64, 64):
        steps.append([[C(64)], [C(48), C(64, 5)], [C(64), C(96, 3), C(96, 3)], [AVERAGE, C(n)]])
    steps.append([[V(384, 3, 2)], [C(64), C(96, 3), V(96, 3, 2)], [HALVE]])
    for n in (128, 160, 160, 192):
        twice: list[Step] = [C(n), C(n, COLUMN7), C(n, ROW7), C(n, COLUMN7), C(192, ROW7)]
        steps.append([[C(192)], [C(n), C(n, ROW7), C(192, COLUMN7)], twice, [AVERAGE, C(192)]])
    steps.append([[C(192), V(320, 3, 2)], [C(192), C(192, ROW7), C(192, COLUMN7), V(192, 3, 2)], [HALVE]])
    steps += [[[C(320)], [C(384), fork(384)], [C(448), C(384, 3), fork(384)], [AVERAGE, C(192)]]] * 2
    return classifier(steps)


def inception_v4() -> nn.Module:
    steps: list[Step] = [V(32, 3, 2), V(32, 3), C(64, 3), [[HALVE], [V(96, 3, 2)]]]
    steps += [[[C(64), V(96, 3)], [C(64), C(64, ROW7), C(64, COLUMN7), V(96, 3)]], [[V(192, 3, 2)], [HALVE]]]
    steps += [[[C(96)], [C(64), C(96, 3)], [C(64), C(96, 3), C(96, 3)], [AVERAGE, C(96)]]] * 4
    steps.append([[V(384, 3, 2)], [C(192), C(224, 3), V(256, 3, 2)], [HALVE]])
    twice: list[Step] = [C(192), C(192, COLUMN7), C(224, ROW7), C(224, COLUMN7), C(256, ROW7)]
    steps += [[[C(384)], [C(192), C(224, ROW7), C(256, COLUMN7)], twice, [AVERAGE, C(128)]]] * 7
    steps.append([[C(192), V(192, 3, 2)], [C(256), C(256, ROW7), C(320, COLUMN7), V(320, 3, 2)], [HALVE]])
    deep: list[Step] = [C(384), C(448, COLUMN3), C(512, ROW3), fork(256)]
    steps += [[[C(256)], [C(384), fork(256)], deep, [AVERAGE, C(256)]]] * 3
    return classifier(steps)


# Networks with layer norms.


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.qkv, self.out = heads, nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        return self.out(nn.functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))


def perceptron(width: int) -> list[nn.Module]:
    return [nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)]


class VisionTransformer(nn.Module):
    def __init__(self, width: int = 768, depth: int = 12) -> None:
        super().__init__()
        self.patches = nn.Conv2d(3, width, 16, 16)
        self.token, self.positions = nn.Parameter(torch.randn(1, 1, width)), nn.Parameter(torch.randn(1, 197, width))
        self.blocks = nn.Sequential()
        for _ in range(depth):
            self.blocks.extend([Sum(nn.LayerNorm(width), Attention(width, width // 64)), Sum(*perceptron(width))])
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, 1000)

    def forward(self, x: Tensor) -> Tensor:
        tokens = torch.cat([self.token, self.patches(x).flatten(2).transpose(1, 2)], 1) + self.positions
        return self.head(self.norm(self.blocks(tokens))[:, 0])


class Scale(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.rand(width))

    def forward(self, x: Tensor) -> Tensor:
        return x * self.weight


def convnext(width: int, depths: Sequence[int]) -> nn.Module:
    def by_pixel(*layers: nn.Module) -> nn.Module:
        return nn.Sequential(Apply(lambda x: x.permute(0, 2, 3, 1)), *layers, Apply(lambda x: x.permute(0, 3, 1, 2)))

    layers: list[nn.Module] = [nn.Conv2d(3, width, 4, 4), by_pixel(nn.LayerNorm(width))]
    for stage, depth in enumerate(depths):
        if stage:
            layers += [by_pixel(nn.LayerNorm(width)), nn.Conv2d(width, 2 * width, 2, 2)]
            width *= 2
        for _ in range(depth):
            layers.append(
                Sum(nn.Conv2d(width, width, 7, 1, 3, groups=width), by_pixel(*perceptron(width), Scale(width)))
            )
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.LayerNorm(width), nn.Linear(width, 1000))


# Small programs.


def conv_stack(inputs: int, width: int, depth: int, act: Maker = nn.ReLU) -> nn.Module:
    convs = [nn.Conv2d(width if i else inputs, width, 3, 1, 1, bias=False) for i in range(depth)]
    return nn.Sequential(*(nn.Sequential(each, act()) for each in convs))


class Jacobi(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.rest = nn.Linear(512, 512, bias=False)

    def forward(self, x: Tensor, b: Tensor, inverse_diagonal: Tensor) -> Tensor:
        for _ in range(25):
            x = (b - self.rest(x)) * inverse_diagonal
        return x


def entry(make: Maker, *shapes: tuple[int, ...]) -> Callable[[], Built]:
    def build() -> Built:
        with torch.device("meta"):
            return make().eval(), tuple(torch.empty(shape) for shape in shapes)

    return build


def image(make: Callable[..., nn.Module], *args: object, size: int = 224, **kwargs: object) -> Callable[[], Built]:
    return entry(partial(make, *args, **kwargs), (1, 3, size, size))


R50, R101, R152, REPVGG_A, REPVGG_B = (3, 4, 6, 3), (3, 4, 23, 3), (3, 8, 36, 3), (2, 4, 14, 1), (4, 6, 16, 1)
NETWORKS: dict[str, Callable[[], Built]] = {
    "vgg16": image(vgg, (2, 2, 3, 3, 3)),
    "vgg19": image(vgg, (2, 2, 4, 4, 4)),
    "repvgg_a0": image(repvgg, REPVGG_A, 0.75, 2.5),
    "repvgg_a1": image(repvgg, REPVGG_A, 1, 2.5),
    "repvgg_a2": image(repvgg, REPVGG_A, 1.5, 2.75),
    "repvgg_b0": image(repvgg, REPVGG_B, 1, 2.5),
    "repvgg_b1": image(repvgg, REPVGG_B, 2, 4),
    "repvgg_b2": image(repvgg, REPVGG_B, 2.5, 5),
    "resnet18": image(resnet, (2, 2, 2, 2), basic=True),
    "resnet50": image(resnet, R50),
    "resnet50_batch32": entry(partial(resnet, R50), (32, 3, 224, 224)),
    "resnet101": image(resnet, R101),
    "wide_resnet50_2": image(resnet, R50, 128),
    "resnext50_32x4d": image(resnet, R50, 128, 32),
    "resnext101_32x8d": image(resnet, R101, 256, 32),
    "resnet50_v1_299": image(slim_resnet, R50, False, size=299),
    "resnet50_v2_299": image(slim_resnet, R50, True, size=299),
    "resnet152_v2_299": image(slim_resnet, R152, True, size=299),
    "regnet_x_3_2gf": image(regnet_x_3_2gf),
    "densenet121": image(densenet121),
    "squeezenet1_0": image(squeezenet, 96, 7, (0, 3, 7)),
    "squeezenet1_1": image(squeezenet, 64, 3, (0, 2, 4)),
    "mobilenet_v1": image(mobilenet_v1),
    "mobilenet_v2": image(inverted_net, MOBILENET_V2, nn.ReLU6),
    "mobilenet_v2_1_4": image(inverted_net, MOBILENET_V2, nn.ReLU6, 1.4),
    "mobilenet_v3_large": image(mobilenet_v3, V3_LARGE, 6, 1280),
    "mobilenet_v3_small": image(mobilenet_v3, V3_SMALL, 3, 1024),
    "mobileone_s0": image(mobileone, 0.75, 1, 1, 2),
    "mobileone_s1": image(mobileone, 1.5, 1.5, 2, 2.5),
    "mobileone_s2": image(mobileone, 1.5, 2, 2.5, 4),
    "mobileone_s3": image(mobileone, 2, 2.5, 3, 4),
    "mobileone_s4": image(mobileone, 3, 3.5, 3.5, 4, excited=True),
    "mnasnet0_5": image(inverted_net, MNASNET_B1, nn.ReLU, 0.5),
    "mnasnet_a1": image(inverted_net, MNASNET_A1, nn.ReLU, excited=(2, 4, 5)),
    "efficientnet_b0": image(inverted_net, EFFICIENTNET_B0, nn.SiLU, excited=range(7)),
    "efficientnet_edgetpu_s": image(efficientnet_edgetpu, 1, 1),
    "efficientnet_edgetpu_m": image(efficientnet_edgetpu, 1, 1.1, size=240),
    "efficientnet_edgetpu_l": image(efficientnet_edgetpu, 1.2, 1.4, size=300),
    "shufflenet_v2_x0_5": image(shufflenet_v2, 48, 96, 192, 1024),
    "shufflenet_v2_x1_0": image(shufflenet_v2, 116, 232, 464, 1024),
    "shufflenet_v2_x2_0": image(shufflenet_v2, 244, 488, 976, 2048),
    "googlenet": image(googlenet, caffe=False),
    "googlenet_caffe": image(googlenet, caffe=True),
    "inception_v3_224": image(inception_v3),
    "inception_v4": image(inception_v4, size=299),
    "convnext_tiny": image(convnext, 96, (3, 3, 9, 3)),
    "convnext_base": image(convnext, 128, (3, 3, 27, 3)),
    "vit_b_16": image(VisionTransformer),
    "gemm_64x256x256": entry(partial(nn.Linear, 256, 256, False), (64, 256)),
    "gemm_128x1024x1024": entry(partial(nn.Linear, 1024, 1024, False), (128, 1024)),
    "gemm_256x4096x4096": entry(partial(nn.Linear, 4096, 4096, False), (256, 4096)),
    "conv_16_to_64": entry(partial(conv_stack, 16, 64, 1), (1, 16, 32, 32)),
    "conv_stack_256x16": entry(partial(conv_stack, 64, 256, 16), (1, 64, 32, 32)),
    "stencil_256x32": entry(partial(conv_stack, 1, 1, 32, nn.Identity), (1, 1, 256, 256)),
    "attention_197": entry(partial(Attention, 768, 12), (1, 197, 768)),
    "attention_512": entry(partial(Attention, 768, 12), (1, 512, 768)),
    "layer_norm_197x768": entry(partial(nn.LayerNorm, 768), (197, 768)),
    "rms_norm_197x768": entry(partial(nn.RMSNorm, 768), (197, 768)),
    "group_norm_256x64x64": entry(partial(nn.GroupNorm, 32, 256), (1, 256, 64, 64)),
    "jacobi_512x25": entry(Jacobi, (1, 512), (1, 512), (1, 512)),
}
globals().update(NETWORKS)
