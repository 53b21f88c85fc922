"""quantize(target=...) gives a program that runs wholly on the chip, or says why it cannot."""

import pytest
import torch
import torch.nn.functional as F
import transformers
from torch import nn
from torch.export import Dim

import torch_npu

pytestmark = pytest.mark.filterwarnings("error:The file needs an op")


@pytest.fixture
def on_chip(load, path, error):
    """Quantises a model for a target. Its file must be close to the model, and cost what the program does."""

    @torch.no_grad()
    def check(model, samples, target, scheme="int8", tolerance=0.04, shapes=None, **options):
        program = torch.export.export(model.eval(), samples[0], dynamic_shapes=shapes)
        result = torch_npu.quantize(program, scheme, samples, target=target, **options)
        loaded = load(result)
        assert max(error(loaded(*sample), model(*sample)) for sample in samples) < tolerance
        of_program, of_file = (torch_npu.estimate(each, target=target) for each in (result.program, path))
        assert of_program.fallbacks == []
        # A program is priced as if its sizes were fixed.
        assert of_program.seconds == pytest.approx(of_file.seconds, rel=0.1 if shapes else 0.02)
        return result, loaded

    return check


@pytest.fixture
def bert(model_of):
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2, "num_hidden_layers": 1}
    config = transformers.BertConfig(vocab_size=5000, max_position_embeddings=64, initializer_range=0.15, **sizes)
    return model_of(lambda self, ids, mask: self.bert(ids, mask)[0], bert=transformers.BertModel(config))


def sentences(length, padding=0):
    mask = torch.ones(2, length, dtype=torch.int64)
    mask[1, length - padding :] = 0
    return torch.randint(5000, (2, length)), mask


@pytest.mark.parametrize("target", ["edge-tpu", "hexagon", "jetson-dla"])
@torch.no_grad()
def test_a_text_encoder_runs_wholly_on_the_chip(on_chip, bert, error, instructions, target):
    result, loaded = on_chip(bert, [sentences(12) for _ in range(3)], target)
    assert result.left == []
    padded = sentences(12, padding=7)  # Calibration saw no mask.
    assert error(loaded(*padded), bert(*padded)) < 0.1 < error(loaded(padded[0], padded[1] | 1), bert(*padded))
    names = {line.partition("(")[0] for line in instructions(loaded, *padded)}
    assert ("attention" in names, "gather" in names) == (target != "edge-tpu", target == "hexagon")
    with pytest.raises((RuntimeError, IndexError), match="index"):
        loaded(padded[0] + 5000, padded[1])
    torch_npu.reset_device()


def test_integer_attention_takes_any_length(on_chip, bert):
    lengths = {1: Dim("length", min=2, max=64)}
    on_chip(
        bert, [sentences(20), sentences(64, 9), sentences(3), sentences(33)], "edge-tpu", shapes=[(lengths, lengths)]
    )


@pytest.mark.parametrize("target", ["edge-tpu", "apple-ane"])
@pytest.mark.parametrize("form", ["causal and grouped", "spelled out", "a hidden row", "a shared bias and mask"])
def test_attention_keeps_its_meaning(on_chip, model_of, form, target):
    def attend(self, x):
        query, key, value = self.project(x).unflatten(-1, (8, 8)).transpose(1, 2).split([4, 2, 2], 1)
        if form == "causal and grouped":
            return F.scaled_dot_product_attention(query, key, value, is_causal=True, scale=0.7, enable_gqa=True)
        if form == "spelled out":
            return (query[:, :2] @ key.mT).masked_fill(self.hidden, -1e9).softmax(-1) @ value
        if form == "a shared bias and mask":
            bias = (3 * x[:, None, :, :9]).masked_fill(self.hidden, torch.finfo().min)
            return sum((each @ key.mT + bias).softmax(-1) @ value for each in query.chunk(2, 1))
        return F.scaled_dot_product_attention(query[:, :2], key, value, ~self.hidden.mT)

    model = model_of(attend, project=nn.Linear(16, 64))
    model.hidden = nn.Buffer(torch.arange(9).expand(9, 9) == 3)
    on_chip(model, [(torch.randn(2, 9, 16),)], target)


def test_an_integer_chip_stores_only_codes_and_has_tables_for_its_functions(on_chip, instructions):
    block = nn.TransformerEncoderLayer(32, 2, 64, activation="gelu", batch_first=True, norm_first=True)
    x = torch.randn(1, 16, 32)
    result, loaded = on_chip(nn.Sequential(nn.Linear(32, 32), block, nn.Linear(32, 4)), [(x,)], "edge-tpu")
    assert sum(layer.name.endswith(("scores", "weighted_values")) for layer in result.layers) == 2
    lines = instructions(loaded, x)
    assert any("gelu" in line for line in lines)
    assert sum("store.f32" in line for line in lines[:-1]) == 1, lines  # The sum of each row of the softmax.


def test_a_function_of_floats_is_not_a_table(model_of, path):
    model = model_of(lambda self, x: self.last(F.gelu(self.first(x))), first=nn.Linear(8, 8), last=nn.Linear(8, 8))
    x = torch.randn(4, 8)
    torch_npu.export(torch_npu.quantize(torch.export.export(model, (x,)), "int8", [x]).program, path)
    with pytest.warns(UserWarning, match="has no gelu"):
        torch_npu.estimate(path, target="edge-tpu")


@pytest.mark.parametrize("target", ["edge-tpu", "jetson-dla"])
def test_a_convolutional_network_costs_what_its_preview_does(on_chip, path, target):
    def unit(inputs, outputs, size, **settings):
        return nn.Conv2d(inputs, outputs, size, bias=False, **settings), nn.BatchNorm2d(outputs), nn.ReLU6()

    model = nn.Sequential(
        *unit(3, 32, 3, stride=2), *unit(32, 32, 3, groups=32), *unit(32, 16, 1), nn.AdaptiveAvgPool2d(1)
    )
    x = torch.randn(1, 3, 128, 128)
    on_chip(model, [(x,)], target)
    preview = torch_npu.estimate(model, x, target=target, precision="int8")
    assert torch_npu.estimate(path, target=target).seconds == pytest.approx(preview.seconds, rel=0.15)


def test_lookups_and_running_sums_need_no_gather_or_scan(on_chip, model_of):
    def pick(self, image, index):
        y = F.interpolate(self.layer(image), scale_factor=2).flatten(2)
        rows = y[:, index - 2] + y.index_select(1, index.cumsum(0) % 4)
        return rows.gather(1, index.view(1, 3, 1).expand(1, 3, 5) % 3)

    on_chip(model_of(pick, layer=nn.Conv2d(3, 4, 1)), [(torch.randn(1, 3, 4, 4), torch.tensor([3, 0, 1]))], "edge-tpu")


@pytest.mark.parametrize("scheme", ["int16", "int8-dynamic", "int4-weights", "mxfp8-weights"])
def test_other_schemes_and_skipped_layers_use_float16(on_chip, scheme):
    model = nn.Sequential(nn.Linear(32, 64), nn.LayerNorm(64), nn.Linear(64, 32), nn.Tanh(), nn.Linear(32, 8))
    result, _ = on_chip(model, [(torch.randn(20, 32),)], "hexagon", scheme, tolerance=0.15, skip=["2.*"])
    assert result.left == [("2.weight", "skip names it")]


def test_a_half_model_runs_on_an_integer_chip(on_chip):
    model = nn.Sequential(nn.Conv1d(4, 8, 3), nn.BatchNorm1d(8), nn.GELU(), nn.Linear(6, 8), nn.LayerNorm(8)).half()
    on_chip(model, [(torch.randn(2, 4, 8).half(),)], "edge-tpu")


class Sorter(nn.Module):
    def forward(self, x):
        return x.sort().values


@pytest.mark.parametrize(
    ("last", "options", "message"),
    [
        (Sorter, {}, r"sort.* in 2 at .*test_targets.py:\d+: the target edge-tpu has no sort"),
        (nn.ReLU, {"skip": ["1.*"]}, "1.weight: skip names it, and the chip cannot multiply floats"),
        (nn.ReLU, {"scheme": "int8-weights"}, "0.weight: int8-weights needs floats"),
    ],
)
def test_a_refusal_names_the_layer_and_the_reason(last, options, message):
    model, x = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8), last()), torch.randn(4, 8)
    with pytest.raises(ValueError, match=message):
        torch_npu.quantize(
            torch.export.export(model, (x,)), samples=[x], target="edge-tpu", **{"scheme": "int8"} | options
        )
