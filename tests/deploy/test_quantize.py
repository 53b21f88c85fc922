"""torch_npu.quantize."""

import subprocess
import sys

import pytest
import sklearn.datasets
import torch
import transformers
from torch import nn
from torch.export import Dim

import torch_npu

SCHEMES = {"int8": 0.03, "int8-weights": 0.01, "int4-weights": 0.15}


def error(actual, expected):
    return ((actual.float() - expected.float()).norm() / expected.float().norm()).item()


def load(quantized, path):
    torch_npu.export(quantized.program, path)
    return torch_npu.load(path)


def perceptron(x=None):
    model = nn.Sequential(nn.Linear(48, 21), nn.GELU(), nn.Linear(21, 16))
    return torch.export.export(model, (torch.randn(9, 48) if x is None else x,))


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = transformers.pytorch_utils.Conv1D(32, 64)
        self.shared = nn.Linear(32, 32)
        self.calls = nn.Buffer(torch.zeros(()))

    def forward(self, x, *, extra, gain):
        self.calls += 1
        return {"y": self.shared(self.shared(self.first(x[1:]).relu())) * gain + extra * self.calls / 100}


@pytest.mark.parametrize("decomposed", [False, True])
@pytest.mark.parametrize("scheme", SCHEMES)
@torch.no_grad()
def test_the_signature_the_dimensions_and_the_state_are_kept(path, npu_run, scheme, decomposed):
    def inputs(rows):
        return {"x": torch.randn(rows + 1, 64), "extra": torch.randn(rows, 1), "gain": 2}

    model, rows, first = Stateful(), Dim("rows", max=50), inputs(4)
    before = {name: value.clone() for name, value in model.state_dict().items()}
    program = torch.export.export(model, (first.pop("x"),), first, dynamic_shapes=[{0: rows + 1}, {0: rows}, None])
    result = torch_npu.quantize(
        program.run_decompositions() if decomposed else program, scheme, [inputs(50), inputs(40)]
    )
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert [layer.name for layer in result.layers] == ["first.weight", "shared.weight", "shared.weight"]
    assert all(SCHEMES[scheme] / 10 < each.error < SCHEMES[scheme] for each in [*result.layers, result])
    loaded = load(result, path)
    for given in (inputs(20), inputs(1), inputs(50)):
        assert error(loaded(**given)["y"], model(**given)["y"]) < 2 * SCHEMES[scheme]
    with pytest.raises(ValueError, match="extra"):
        loaded(**inputs(3) | {"extra": torch.ones(4, 1)})
    loaded.reset()
    assert torch.equal(*npu_run(given["x"], given["extra"]), loaded(**given)["y"])


class Awkward(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.first, self.second = function, nn.Conv1d(16, 16, 1), nn.Linear(16, 16)
        self.norm, self.bank = nn.BatchNorm1d(16), nn.Buffer(torch.randn(16, 16))
        self.norm.running_var.fill_(0.1)
        self.norm.running_mean.normal_()

    def forward(self, x):
        return self.function(self, x)


def write_through_a_view(model, x):
    y = model.first(x)
    before = model.second(y)
    y[:, :8] = 0
    return before + model.second(y)


def write_the_bank(model, x):
    y = model.second(x) @ model.bank.t()
    model.bank[:4] = x[0, :4]
    return y


AWKWARD = {
    "a write through a view": write_through_a_view,
    "a matrix that is state": write_the_bank,
    "a norm of a shared output": lambda m, x: m.norm(y := m.first(x)) + y,
    "a norm of a shared weight": lambda m, x: m.norm(m.first(x)) + m.first(-x),
    "a norm across a linear layer": lambda m, x: m.norm(m.second(x)),
    "a norm of a linear layer": lambda m, x: m.norm(m.second(x[:, 0])),
    "a block without gradients": torch.no_grad()(lambda m, x: m.second(x)),
    "a guard on the batch": lambda m, x: m.second(x[1:]),
}


@pytest.mark.parametrize("name", AWKWARD)
def test_rewriting_keeps_what_the_program_means(path, name):
    model, x = Awkward(AWKWARD[name]).eval(), torch.randn(5, 16, 16)
    program = torch.export.export(model, (x,), dynamic_shapes=[{0: Dim.AUTO}])
    bank = model.bank.clone()
    loaded = load(torch_npu.quantize(program, "int8", [x.npu()]), path)
    assert torch.equal(model.bank, bank)
    for given in (x, x[:4]):
        assert error(loaded(given), model(given)) < 0.03


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(16, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(), nn.Conv2d(16, 16, 1))

    def forward(self, x):
        y = self.body(x)
        y += x
        return y.relu_()


def test_a_residual_cnn_keeps_its_accuracy_with_only_bytes_between_its_layers(path):
    images, labels = map(torch.tensor, sklearn.datasets.load_digits(return_X_y=True))
    images = images.view(-1, 1, 8, 8).float() / 16
    model = nn.Sequential(nn.Conv2d(1, 16, 3), nn.ReLU(), Block(), Block(), nn.Conv2d(16, 10, 6), nn.Flatten())
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    for batch in torch.randint(1000, (150, 64)):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
        optimizer.step()
    program = torch.export.export(model.eval(), (images[:2],), dynamic_shapes=[{0: Dim("batch", max=1000)}])
    loaded = load(torch_npu.quantize(program, "int8", images[:200].split(100)), path)
    with torch_npu.profile() as profile:
        exact, quantized = (run(images[1000:]).argmax(1).eq(labels[1000:]).float().mean() for run in (model, loaded))
    print(f"Accuracy: {exact:.2%} in float32, {quantized:.2%} in int8")
    assert exact > 0.9
    assert exact - quantized < 0.01
    assert [row.instruction.split("(")[0] for row in profile.rows] == ["vector", *["integer_convolution"] * 6]
    for row in profile.rows[:-1]:
        assert row.instruction.count("store") == 1
        assert "convert.u8" in row.instruction, row.instruction


@torch.no_grad()
def test_minilm_keeps_its_embeddings_with_int8_weights(path):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    model, tokenizer = transformers.AutoModel.from_pretrained(name), transformers.AutoTokenizer.from_pretrained(name)
    sentences = ["A cat sleeps.", "Prices rose for a third month in a row.", "Mend the roof before the winter comes."]
    inputs = dict(tokenizer(sentences, padding=True, return_tensors="pt"))
    loaded = load(torch_npu.quantize(torch.export.export(model, (), inputs), "int8-weights"), path)
    cosine = torch.cosine_similarity(loaded(**inputs).last_hidden_state, model(**inputs).last_hidden_state, -1).min()
    print(f"The least cosine of any token: {cosine:.4f}")
    assert cosine > 0.99


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@torch.no_grad()
def test_half_models_export_with_and_without_codes(deploy, path, dtype):
    model, x = nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 8)).to(dtype), torch.randn(3, 64).to(dtype)
    assert error(deploy(model, x)(x), model(x)) < 0.01
    actual = load(torch_npu.quantize(torch.export.export(model, (x,)), "int8-weights"), path)(x)
    assert actual.dtype == dtype
    assert error(actual, model(x)) < 0.02


class Branches(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 16, 3), nn.ReLU(), nn.MaxPool2d(3, 2, 1))
        self.depthwise = nn.Sequential(nn.Conv2d(16, 16, 3, padding=1, groups=16), nn.BatchNorm2d(16), nn.ReLU6())
        self.left, self.right, self.last = nn.Conv2d(32, 24, 1), nn.Conv2d(32, 24, 1, groups=2), nn.Linear(24, 5)
        self.depthwise[1].running_var.fill_(0.3)

    def forward(self, x):
        x = self.stem(x)
        x = torch.cat([x, self.depthwise(x)], 1)
        x = (self.left(x) + self.right(x)).relu()
        return self.last(nn.functional.adaptive_avg_pool2d(x, 1).flatten(1))


@torch.no_grad()
def test_depthwise_layers_pools_and_branches_store_no_floats(path):
    model, x = Branches().eval(), torch.randn(2, 3, 14, 14)
    result = torch_npu.quantize(torch.export.export(model, (x,)), "int8", [x])
    assert "depthwise.0.weight" in [layer.name for layer in result.layers]
    loaded = load(result, path)
    with torch_npu.profile() as profile:
        assert error(loaded(x), model(x)) < 0.03
    instructions = [row.instruction for row in profile.rows]
    names = [instruction.split("(")[0] for instruction in instructions]
    assert (names.count("integer_depthwise"), names.count("integer_pool")) == (1, 2)
    assert not any("store.f32" in instruction for instruction in instructions[:-1]), instructions


@torch.no_grad()
def test_nothing_runs_between_a_depthwise_layer_and_its_neighbours(path):
    model = nn.Sequential(nn.Conv2d(4, 16, 1), nn.Conv2d(16, 16, 3, groups=16), nn.Conv2d(16, 4, 1))
    x = torch.randn(1, 4, 9, 9)
    loaded = load(torch_npu.quantize(torch.export.export(model, (x,)), "int8", [x]), path)
    with torch_npu.profile() as profile:
        assert error(loaded(x), model(x)) < 0.03
    names = " ".join(row.instruction.split("(")[0] for row in profile.rows)
    assert "integer_convolution integer_depthwise integer_convolution" in names


def test_the_report_says_which_layers_were_quantised_and_how():
    assert [x.scheme for x in torch_npu.quantize(perceptron(), "int4-weights").layers] == [
        "int4-weights",
        "int8-weights",
    ]
    result = torch_npu.quantize(perceptron(), "int4-weights", skip="0.*")
    (layer,) = result.layers
    assert str(result).splitlines()[1].split() == [
        "2.weight",
        "int8-weights",
        f"{layer.error:.2%}",
        f"{layer.effect:.2%}",
    ]


@pytest.mark.parametrize("scheme", SCHEMES)
def test_weights_and_inputs_of_zero_stay_finite(path, scheme):
    model, x = nn.Linear(32, 4, bias=False).requires_grad_(False), torch.zeros(2, 32)
    model.weight[1] = 0
    result = torch_npu.quantize(torch.export.export(model, (x,)), scheme, [x])
    assert result.error == 0
    assert load(result, path)(torch.randn(2, 32))[:, 1].eq(0).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"scheme": "int3"}, "no scheme 'int3'"),
        ({"scheme": "int8"}, "needs samples"),
        ({"scheme": "int8", "samples": []}, "no samples"),
        ({"scheme": "int8", "samples": [(torch.ones(9, 48), torch.ones(9))]}, r"takes \(input\)"),
        ({"scheme": "int8", "samples": [torch.full((9, 48), torch.nan)]}, "not finite"),
        (
            {"scheme": "int8", "samples": [torch.ones(9, 48), torch.ones(2, 48)]},
            r"Sample 1 .* input must be .*\[9, 48\]",
        ),
        ({"scheme": "int8", "samples": [torch.ones(9, 48).numpy()]}, "must be a tensor"),
        ({"scheme": "int4-weights", "group_size": 0}, "group_size"),
        ({"scheme": "int8-weights", "skip": ["head"]}, "'head', which matches no name"),
        ({"scheme": "int8-weights", "skip": ["*"]}, "no linear layer left"),
    ],
)
def test_a_bad_argument_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        torch_npu.quantize(perceptron(), **arguments)


def test_npu_compile_reads_a_saved_quantised_program(tmp_path):
    x = torch.randn(9, 48)
    program = torch_npu.quantize(perceptron(x), "int4-weights").program
    torch.export.save(program, tmp_path / "model.pt2")
    subprocess.run(
        [sys.executable, "-c", "from torch_npu._cli import main; main()", "compile", tmp_path / "model.pt2"], check=True
    )
    torch.testing.assert_close(torch_npu.load(tmp_path / "model.npu")(x), program.module()(x))


WIDE_RANGES = {
    "infinite padding": lambda y: nn.functional.max_pool2d(nn.functional.pad(y, (0, 1, 0, 1), value=-torch.inf), 3, 2),
    "large padding": lambda y: nn.functional.max_pool2d(nn.functional.pad(y, (0, 1, 0, 1), value=-1e4), 3, 2),
    "power mean": lambda y: nn.functional.adaptive_avg_pool2d(y.clamp(min=1e-6).pow(3), 1).pow(1 / 3),
    "norm": lambda y: y * torch.rsqrt((y * y).mean((2, 3), keepdim=True) + 1e-6),
}


@pytest.mark.parametrize("between", WIDE_RANGES.values(), ids=WIDE_RANGES)
def test_a_pool_of_values_too_wide_for_bytes_stays_in_floats(between):
    class Network(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.last = nn.Conv2d(3, 8, 3, padding=1), nn.Conv2d(8, 8, 1, bias=False)
            self.first.weight.data *= torch.linspace(0.1, 1, 8).view(8, 1, 1, 1)

        def forward(self, x):
            return self.last(between(self.first(x)))

    model, x = Network(), torch.randn(4, 3, 12, 12)
    program = torch_npu.quantize(torch.export.export(model, (x,)), "int8", [x]).program
    graph = program.graph
    pools = [node for node in graph.nodes if "pool" in str(node.target) or "mean" in str(node.target)]
    assert pools
    assert not any("dequantize" in str(pool.all_input_nodes[0].target) for pool in pools)
    assert error(program.module()(x), model(x)) < 0.06
