import collections
import copy
import json
import sys
import xml.etree.ElementTree as ET

import pytest
import torch
import transformers
from torch import nn
from torch.nn import functional

import torch_npu
from torch_npu import estimate


def meta(*shape, dtype=torch.float32):
    return torch.empty(shape, dtype=dtype, device="meta")


def totals(found):
    return found.seconds, found.energy_joules, found.dram_bytes


def multiply_adds(found):
    return sum(row.multiply_adds for row in found.rows)


def measured(function, *args):
    with torch.no_grad():
        function(*args)
        torch_npu.reset_stats()
        function(*args)
    stats = torch_npu.stats()
    return stats["modelled_seconds"], stats["energy_joules"], stats["dram_bytes"]


def test_rows_name_their_layers_and_add_up(small_net):
    found = estimate(*small_net)
    assert [(row.layer, row.op) for row in found.rows] == [
        ("", ""),
        ("0", "convolution+native_batch_norm+relu"),
        ("3", "convolution"),
        ("5", "addmm"),
    ]
    assert [row.multiply_adds for row in found.rows] == [0, 2 * 256 * 27 * 16, 2 * 196 * 9 * 16, 2 * 3136 * 10]
    assert found.seconds == pytest.approx(sum(row.seconds for row in found.rows))
    assert found.cycles == round(found.seconds * 1e9)
    assert all(0 < row.utilisation <= 1 for row in found.rows[1:])
    assert "Modelled on default" in str(found)


def test_a_row_has_its_source_line_and_limit():
    def product(a, b):
        return a @ b

    line = sys._getframe().f_lineno - 2
    one_core = {"base": "default", "cores": 1}
    wide, thin = (estimate(product, meta(rows, 2048), meta(2048, 2048), target=one_core).rows[1] for rows in (2048, 1))
    assert (wide.filename, wide.lineno) == (__file__, line)
    assert (wide.limit, thin.limit) == ("matrix", "dram")
    assert thin.dram_bytes == 4 * (2048 * 2048 + 2 * 2048)


def test_an_estimate_is_what_a_compiled_run_counts(small_net):
    model, x = small_net
    expected = totals(estimate(model, x))
    assert measured(torch.compile(model.npu(), backend="npu"), x.npu()) == pytest.approx(expected, rel=1e-5)


def test_every_form_of_a_model_has_one_estimate(small_net, tmp_path):
    model, x = small_net
    expected = totals(estimate(model, x))
    program = torch.export.export(model, (x,))
    torch_npu.export(program, tmp_path / "model.npu")
    on_device = copy.deepcopy(model).npu()
    torch_npu.reset_stats()
    for form in [
        (copy.deepcopy(model).to("meta"), x.to("meta")),
        (on_device, x),
        (lambda: model(x),),
        (torch.compile(model, backend="npu"), x),
        (program,),
        (tmp_path / "model.npu",),
    ]:
        assert totals(estimate(*form)) == pytest.approx(expected, rel=1e-3)
    assert torch_npu.stats()["submissions"] == 0


def test_the_model_its_input_and_the_generators_are_left_alone():
    class Forgetful(nn.BatchNorm1d):
        def forward(self, x):
            self.last = self.cache["x"] = x.mul_(torch.rand(4))
            return functional.dropout(super().forward(x))

    model, x = Forgetful(4), torch.ones(8, 4)
    model.cache = {}
    before, states = copy.deepcopy(model.state_dict()), (torch.get_rng_state(), torch.npu.get_rng_state())
    assert estimate(model, x).fallbacks == []
    torch.testing.assert_close((model.state_dict(), x), (before, torch.ones(8, 4)))
    torch.testing.assert_close((torch.get_rng_state(), torch.npu.get_rng_state()), states)
    assert not hasattr(model, "last")
    assert model.cache == {}


def test_results_count_wherever_they_are_kept():
    layer, kept = nn.Linear(64, 64), collections.deque()
    assert multiply_adds(estimate(lambda x: kept.append(layer(x)), meta(64, 64))) == 64**3
    assert multiply_adds(estimate(lambda: layer(torch.randn(64, 64)))) == 64**3
    with pytest.warns(UserWarning, match="only constants"):
        estimate(lambda: layer(torch.ones(64, 64, device="meta")))


def test_widening_to_float64_is_priced_as_float64():
    widened = estimate(lambda a: a.double() @ a.double(), meta(512, 512))
    assert widened.seconds >= 0.95 * estimate(lambda a: a @ a, meta(512, 512, dtype=torch.float64)).seconds


def test_a_host_op_pays_for_both_its_transfers():
    layer, target = nn.Linear(64, 64), {"base": "default", "unsupported_ops": ["sort"]}
    for program in (lambda x: layer(x.sort()[0]).relu(), lambda x: layer(x).relu().sort()[0]):
        with torch_npu.fallback_policy("allow"):
            rows = estimate(program, meta(64, 64), target=target).rows
        assert [row.dram_bytes for row in rows if row.instruction == "transfer"] == [64 * 64 * 4] * 2


def test_a_real_number_can_be_read_until_it_is_written():
    count = torch.tensor(2)
    assert multiply_adds(estimate(lambda x: [x @ (x + n) for n in range(int(count))], meta(8, 8))) == 2 * 8**3
    with pytest.raises(ValueError, match="no data"):
        estimate(lambda: (count.add_(1), int(count)))


def test_writes_through_views_are_counted():
    def fill(out, a):
        out[:64] = a @ a

    assert multiply_adds(estimate(fill, meta(128, 64), meta(64, 64))) == 64**3


def test_an_update_of_a_cache_in_place_does_not_cost_its_size():
    def update(cache, place, row):
        cache.index_copy_(0, place, row)

    assert estimate(update, meta(4096, 256), meta(1, dtype=torch.int64), meta(1, 256)).dram_bytes < 4096
    on_device = torch.zeros(4096, 256).npu(), torch.tensor([3]).npu(), torch.ones(1, 256).npu()
    assert measured(update, *on_device)[2] < 4096


def test_a_training_step_has_its_backward_pass():
    model = nn.Sequential(nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 64))

    def step(x):
        with torch.enable_grad():
            model(x).square().sum().backward()

    assert multiply_adds(estimate(step, meta(64, 64))) == 5 * 64**3
    assert model[0].weight.grad is None


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.int8])
def test_narrow_factors_move_at_their_own_width(dtype):
    found = estimate(torch.matmul, meta(512, 128, dtype=dtype), meta(128, 64, dtype=dtype))
    assert [row.instruction for row in found.rows][1:] in (["matmul"], ["wide_matmul"])
    assert found.dram_bytes == dtype.itemsize * (512 * 128 + 128 * 64 + 512 * 64)
    assert totals(estimate(torch.matmul, meta(512, 128), meta(128, 64), precision=dtype)) == totals(found)


def test_quantised_weights_cut_traffic():
    program = torch.export.export(nn.Linear(512, 512, bias=False), (torch.randn(1, 512),))
    schemes = ("int8-weights", "int4-weights")
    full, half, quarter = (
        estimate(each).dram_bytes for each in (program, *(torch_npu.quantize(program, x).program for x in schemes))
    )
    assert half < 0.3 * full
    assert quarter < 0.8 * half


def test_a_llama_prefill_needs_no_memory_and_keeps_its_cache():
    sizes = {"hidden_size": 4096, "intermediate_size": 14336, "num_key_value_heads": 8, "vocab_size": 128256}
    with torch.device("meta"):
        model = transformers.LlamaForCausalLM(transformers.LlamaConfig(num_hidden_layers=2, **sizes)).bfloat16()
    found = estimate(model.eval(), input_ids=meta(1, 2048, dtype=torch.int64), target="tpu-v6e")
    weights = sum(layer.weight.numel() for layer in model.modules() if isinstance(layer, nn.Linear))
    assert sum(row.multiply_adds for row in found.rows if row.op.startswith("mm")) == 2048 * weights
    assert [row.instruction for row in found.rows].count("attention") == 2
    assert 0.5 < 2 * multiply_adds(found) / found.seconds / 918e12 < 1


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (nn.LSTM(16, 16), (5, 2, 16)),
        (nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval(), (2, 5, 16)),
        (nn.Sequential(nn.ConvTranspose2d(4, 4, 3, 2), nn.GroupNorm(2, 4), nn.PixelShuffle(2)), (1, 4, 8, 8)),
        (nn.Sequential(nn.Linear(8, 8), nn.Softmin(1), nn.LocalResponseNorm(2)), (2, 4, 8)),
    ],
    ids=["lstm", "transformer", "upsampling", "decomposed"],
)
def test_common_layers_stay_on_the_device(layer, shape):
    found = estimate(layer, torch.ones(shape))
    assert multiply_adds(found) > 0
    assert found.fallbacks == []


def test_a_custom_op_is_priced_by_its_lowering():
    @torch.library.custom_op("timed::square", mutates_args=())
    def square(x: torch.Tensor) -> torch.Tensor:
        return x @ x

    square.register_fake(torch.empty_like)
    torch_npu.register_lowering(square)(lambda x: (x @ x).relu_())
    assert multiply_adds(estimate(square, meta(32, 32))) == 32**3


def test_compiling_halves_the_traffic_of_mobilenet():
    model = transformers.MobileNetV2ForImageClassification(transformers.MobileNetV2Config()).eval().npu()
    x = torch.randn(1, 3, 224, 224, device="npu")
    assert 2 * estimate(model, x).dram_bytes < measured(model, x)[2]


# Measured on a TPU v6e by the authors of PyTorchSim, and on Gemmini's RTL by those of ONNXim.
@pytest.mark.parametrize(
    ("m", "k", "n", "microseconds"), [(1, 384, 384, 2.044), (1, 8192, 8192, 92.9), (4096, 4096, 4096, 193.4)]
)
def test_the_tpu_profile_stays_near_the_chip(m, k, n, microseconds):
    found = estimate(torch.matmul, meta(m, k), meta(k, n), target="tpu-v6e", precision="bfloat16")
    assert found.seconds == pytest.approx(microseconds * 1e-6, rel=0.05)


def test_the_gemmini_profile_stays_near_the_rtl():
    def cycles(function, *shapes):
        return estimate(function, *(meta(*shape, dtype=torch.int8) for shape in shapes), target="gemmini-8x8").cycles

    assert cycles(torch.matmul, (512, 1024), (1024, 512)) == pytest.approx(4228207, rel=0.02)
    assert cycles(functional.conv2d, (1, 256, 16, 16), (256, 256, 3, 3)) == pytest.approx(1828936, rel=0.03)


def test_a_lower_clock_is_slower_and_switches_less_energy():
    fast = estimate(torch.matmul, meta(2048, 2048), meta(2048, 2048), precision="float16")
    slow = fast.retarget({"base": "default", "clock_hz": 500e6})
    assert slow.seconds == pytest.approx(2 * fast.seconds, rel=0.15)
    assert slow.energy_joules < fast.energy_joules


def test_what_a_target_lacks_is_listed_and_obeys_the_policy():
    def program(x):
        return (x @ x).relu().sort().values @ x

    arguments = {"target": "edge-tpu", "precision": "int8"}
    with pytest.warns(UserWarning, match="would run on the host"):
        found = estimate(program, meta(64, 64), **arguments)
    assert [(entry.op, entry.reason) for entry in found.fallbacks] == [
        ("aten.sort.default", "the target edge-tpu has no sort")
    ]
    assert [row.instruction for row in found.rows] == ["launch", "matmul", "transfer", "transfer", "launch", "matmul"]
    with torch_npu.fallback_policy("error"), pytest.raises(torch_npu.FallbackError, match="no sort"):
        estimate(program, meta(64, 64), **arguments)


def test_an_integer_target_takes_a_quantised_model_and_refuses_floats(tmp_path):
    x = torch.randn(4, 64)
    program = torch.export.export(nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 8)), (x,))
    assert estimate(torch_npu.quantize(program, "int8", [(x,)]).program, target="edge-tpu").fallbacks == []
    torch_npu.export(program, tmp_path / "model.npu")
    for form in (program, tmp_path / "model.npu"):
        with pytest.raises(ValueError, match=r"float32.*give a precision"):
            estimate(form, target="edge-tpu")


def test_a_quantised_model_is_staged_as_its_preview_is():
    model, x = nn.Sequential(nn.Conv2d(16, 16, 1), nn.ReLU(), nn.Conv2d(16, 16, 1)), torch.randn(1, 16, 32, 32)
    quantized = torch_npu.quantize(torch.export.export(model, (x,)), "int8", [(x,)]).program
    preview, delivered = estimate(model, x, target="hexagon", precision="int8"), estimate(quantized, target="hexagon")
    assert delivered.rows[0].seconds == preview.rows[0].seconds


def test_a_program_that_overflows_dram_is_warned_of():
    with pytest.warns(UserWarning, match="1,073,741,824 of DRAM"):
        estimate(torch.matmul, meta(1, 1 << 15), meta(1 << 15, 1 << 16), target="edge-tpu", precision="int8")


def test_a_dynamic_file_is_priced_at_the_given_shapes(tmp_path):
    shapes = [{0: torch.export.Dim("rows", max=100)}]
    torch_npu.export(
        torch.export.export(nn.Linear(8, 4), (torch.ones(3, 8),), dynamic_shapes=shapes), tmp_path / "m.npu"
    )
    assert multiply_adds(estimate(tmp_path / "m.npu", meta(50, 8))) == 50 * 32
    for shape in [(101, 8), (50, 9), (8,)]:
        with pytest.raises(ValueError, match="cannot have the shape"):
            estimate(tmp_path / "m.npu", meta(*shape))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: estimate(lambda x: x * 2 if x.sum() > 0 else x, meta(4)), ValueError, "reads a tensor's value at"),
        (lambda: estimate(lambda x: x[x > 0], meta(4)), ValueError, "reads a tensor's value at"),
        (lambda: estimate(lambda x: (yield x + 1), meta(4)), TypeError, "generator"),
        (lambda: estimate(3), TypeError, "Expected a function"),
        (lambda: estimate(torch.relu, meta(4), precision="int4"), ValueError, "precision must be"),
        (lambda: estimate(torch.relu, meta(4), target=7), TypeError, "A target is a name"),
        (lambda: estimate(torch.relu, torch.eye(2).to_sparse()), ValueError, "strided"),
    ],
)
def test_bad_calls_name_their_cause_and_leave_no_mode_on(call, error, message):
    with pytest.raises(error, match=message):
        call()
    assert not torch.compiler.is_compiling()
    assert (torch.ones(2).npu() + 1).tolist() == [2, 2]


def test_a_trace_has_a_track_for_each_engine_with_no_overlaps(small_net, tmp_path):
    found = estimate(*small_net)
    found.save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    tracks = {event["args"]["name"]: event["tid"] for event in events if event["name"] == "thread_name"}
    for name in ("Instructions", "DMA", "Matrix engine", "Vector engine", "DMA prefetch"):
        spans = [(e["ts"], e["ts"] + e["dur"]) for e in events if e["ph"] == "X" and e["tid"] == tracks[name]]
        assert spans
        times = [round(time, 3) for span in spans for time in span]
        assert times == sorted(times)
        assert times[-1] <= found.seconds * 1e6 + 0.001


def test_a_roofline_is_saved_whatever_the_target_is_called(small_net, tmp_path):
    found = estimate(*small_net, target={"base": "default", "name": r"$\oops$ <b>&"})
    found.save_roofline(tmp_path / "roofline.svg")
    assert ET.parse(tmp_path / "roofline.svg").getroot().tag.endswith("svg")
    with pytest.raises(ValueError, match=r"must end in \.svg"):
        found.save_roofline(tmp_path / "roofline.txt")


@pytest.mark.parametrize("device", ["npu", "cpu"])
def test_autocast_casts_what_it_would_on_the_device(device):
    layer, seen = nn.TransformerEncoderLayer(32, 4, batch_first=True, dropout=0), []

    def program(x):
        with torch.autocast(device, torch.bfloat16):
            product = layer.linear1(x)
            results = product, product.softmax(-1), x @ x.mT, product.sum(), x + 1, layer(x)
        seen.append([each.dtype for each in (*results, x @ x.mT)])
        return results

    assert multiply_adds(estimate(program, meta(2, 8, 32))) > 0
    layer.to(device)
    program(torch.randn(2, 8, 32, device=device))
    assert seen[0] == seen[1]
    assert torch.bfloat16 in seen[0]
