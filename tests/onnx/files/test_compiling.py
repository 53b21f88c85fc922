"""Dimensions, names, refusals and stages, through `torch_npu.export` and `npu compile`."""

import argparse
import os
from pathlib import Path

import numpy as np
import pytest
import torch

import torch_npu
from torch_npu._cli import quantities

PAIR = "g (float[batch, length] a, float[batch, length] b) => (float[?, ?] sum, float[?, ?] less) {\
    sum = Add(a, b) less = Sub(a, b) }"


def test_a_file_takes_the_sizes_in_its_bounds_and_its_inputs_by_name(save):
    torch_npu.export(Path(save(PAIR)), "model.npu", dimensions={"batch": (1, 4), "Length": 3})
    model = torch_npu.load("model.npu")
    for batch in (1, 2, 4):
        a, b = torch.randn(2, batch, 3)
        torch.testing.assert_close(model(b=b, a=a), (a + b, a - b))
    for shape in ((5, 3), (2, 4)):
        with pytest.raises(ValueError, match="'a'"):
            model(torch.ones(shape), torch.ones(shape))


def test_dimensions_need_no_bounds(save, npu):
    assert "It takes length from 1 up" in npu(f"compile {save(PAIR)}")
    assert "less: float32" in npu("inspect model.npu")
    a = torch.randn(7, 3000)
    assert torch_npu.load("model.npu")(a, a)[0].equal(2 * a)


def test_a_dimension_with_no_bounds_gets_those_of_the_model(save, npu):
    text = """g (float[1, 1, n] x) => (float[1, 1, ?] y) <int64[1] zero = {0}> {
        n = Shape <start = 2> (x) part = Slice(table, zero, n) t = Add(x, part) y = Conv(t, w) }"""
    save(text, table=np.arange(150, dtype=np.float32), w=np.ones((1, 1, 5), np.float32))
    assert "It takes n from 5 to 150" in npu("compile model.onnx")
    assert torch_npu.load("model.npu")(torch.zeros(1, 1, 150))[0, 0, -1] == 5 * 147


def test_unnamed_dimensions_can_be_made_equal(save, npu):
    save("g (float[?, 2] a, float[?, 2] b) => (float[?, 4] y) { y = Concat <axis = 1> (a, b) }")
    assert "name another that it equals" in npu("compile model.onnx --dim a[0]=1:200 --dim b[0]=1:200", fails=True)
    npu("compile model.onnx --dim b[0]=a[0]")
    assert torch_npu.load("model.npu")(torch.ones(9, 2), torch.ones(9, 2)).shape == (9, 4)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"size": 3}, "no dimension 'size'. It has 'batch', 'length'"),
        ({"batch": (4, 2)}, "cannot be"),
        ({"batch": (0, 2)}, "starts at 1"),
        ({"batch": 2**70}, "cannot be"),
        ({"batch": 2.5}, "takes a size"),
        ({"batch": (1, 2, 3)}, "takes a size"),
        ({"batch": 2, "BATCH": 3}, "the same dimension"),
        ({"batch": "length", "length": "batch"}, "a name too"),
        ([2, 3], "a dictionary"),
    ],
)
def test_bad_dimensions_are_refused(save, given, message):
    with pytest.raises((TypeError, ValueError), match=message):
        torch_npu.export(save(PAIR), "model.npu", dimensions=given)


@pytest.mark.parametrize("text", ["n=1:32", " n = 1 : 32 ", "n=1-32", "n=1..32", "n=[1:32]", "n=1:3.2e1", "n=1:32,"])
def test_a_range_may_be_typed_in_several_ways(text):
    assert quantities.dimensions(text) == [("n", (1, 32))]


def test_one_flag_may_give_several_dimensions():
    assert quantities.dimensions("a=2k, b=4:,c=a") == [("a", 2000), ("b", (4, None)), ("c", "a")]


@pytest.mark.parametrize("text", ["n", "=3", "n=", "n=1.5", "n=1,32", "n=1:2:3", "n=:", "n=4MB"])
def test_a_mistyped_dimension_is_refused(text):
    with pytest.raises(argparse.ArgumentTypeError):
        quantities.dimensions(text)


def test_a_refusal_lists_every_node_and_keeps_the_old_file(save):
    Path("model.npu").write_text("old")
    text = """g (float[4] x) => (int64[1, ?] y, float[4] z) <float[4] t> {
        [first] t = own.Odd(x) u = Relu(t) ["\x1b[2J"] y = Unique(u) z = NoSuchOp(x) }"""
    with pytest.raises(RuntimeError, match=r"^3 node\(s\) of model.onnx") as caught:
        torch_npu.export(save(text), "model.npu")
    named = [line.partition(": ")[0].strip() for line in str(caught.value).splitlines()[1:4]]
    assert named == ["first (own.Odd)", r"\x1b[2J (Unique)", "NoSuchOp_3 (NoSuchOp)"]
    assert sorted(os.listdir()) == ["model.npu", "model.onnx"]
    assert Path("model.npu").read_text() == "old"


def test_each_stage_is_dumped_in_order(save, npu):
    assert "They agree." in npu(f"compile {save(PAIR)} --dump-dir stages --check")
    stages = [name[3:-4] for name in sorted(os.listdir("stages"))]
    assert stages[:8] == ["validate", "infer", "expand", "normalise", "simplify", "partition", "module", "import"]
    assert "fuse_programs" in stages
    assert stages[-2:] == ["package", "compare"]
    assert "the stages of another model" in npu("compile model.onnx --dump-dir stages", fails=True)


def test_the_same_model_gives_the_same_file(save):
    for path in ("a.npu", "b.npu"):
        torch_npu.export(save(PAIR), path)
    assert Path("a.npu").read_bytes() == Path("b.npu").read_bytes()
