"""``npu compile`` of a SavedModel."""

import sys

import numpy as np
import pytest
import tensorflow as tf
import torch

import torch_npu
from torch_npu import _cli

ROWS = tf.TensorSpec([None, 3])


@pytest.fixture
def save(tmp_path):
    def write(**signatures):
        root = tf.Module()
        root.weight = tf.Variable(tf.reshape(tf.range(6.0), [3, 2]))
        traced = {
            name: tf.function(lambda *inputs, function=function: function(root.weight, *inputs)).get_concrete_function(
                *(tf.TensorSpec(spec.shape, spec.dtype, label) for label, spec in specs.items())
            )
            for name, (function, specs) in signatures.items()
        }
        tf.saved_model.save(root, tmp_path / "model", traced)
        return tmp_path / "model"

    return write


@pytest.fixture
def npu(monkeypatch):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["npu", *map(str, arguments)])
        return _cli.main()

    return run


def test_inputs_and_outputs_keep_their_names_and_share_a_batch(save, npu, capsys):
    folder = save(only=(lambda w, y, x: {"sum": x @ w + y[:, :2], "count": tf.shape(x)[0]}, {"y": ROWS, "x": ROWS}))
    assert npu("compile", folder) == 0
    assert "It takes batch from 1 up" in capsys.readouterr().out
    model, x = torch_npu.load(folder.with_suffix(".npu")), torch.randn(5, 3)
    count, total = model(y=torch.ones(5, 3), x=x)
    torch.testing.assert_close((count, total), (torch.tensor(5).int(), x @ torch.arange(6.0).view(3, 2) + 1))


def test_numbered_inputs_and_outputs_are_in_the_order_of_their_numbers(save, tmp_path):
    folder = save(only=(lambda w, *given: [-x for x in given], {f"x{index}": ROWS for index in range(12)}))
    torch_npu.export(folder, tmp_path / "m.npu")
    results = torch_npu.load(tmp_path / "m.npu")(*(torch.full((1, 3), float(index)) for index in range(12)))
    assert [-each[0, 0].item() for each in results] == list(range(12))


def test_a_size_that_only_seems_dynamic_may_be_fixed(save, tmp_path):
    def shrink(_, x):
        return tf.image.resize(tf.reshape(x, [tf.shape(x)[0], -1, 1, 1]), [1, 1])

    torch_npu.export(save(only=(shrink, {"x": ROWS})), tmp_path / "m.npu")
    x = torch.randn(5, 3)
    np.testing.assert_allclose(torch_npu.load(tmp_path / "m.npu")(x), shrink(None, x.numpy()))


def test_an_input_may_have_a_first_axis_of_its_own(save, npu):
    folder = save(only=(lambda w, x, y: tf.concat([x, y], 0), {"x": ROWS, "y": ROWS}))
    assert npu("compile", folder / "saved_model.pb", "--dim", "y[0]=1:4", "--dim", "batch=2") == 0
    assert torch_npu.load(folder.with_suffix(".npu"))(torch.ones(2, 3), torch.ones(3, 3)).shape == (5, 3)


def test_same_padding_follows_the_size_of_the_image(save, tmp_path):
    filters = np.random.default_rng(0).normal(size=(3, 3, 2, 4)).astype(np.float32)

    def layers(_, x):
        return tf.nn.avg_pool2d(tf.nn.conv2d(x, filters, 2, "SAME"), 3, 2, "SAME")

    folder = save(only=(layers, {"x": tf.TensorSpec([1, None, 8, 2])}))
    torch_npu.export(folder, tmp_path / "m.npu", dimensions={"x[1]": (4, 12)})
    model = torch_npu.load(tmp_path / "m.npu")
    for height in range(4, 13):
        x = torch.randn(1, height, 8, 2)
        np.testing.assert_allclose(model(x), layers(None, x.numpy()), atol=1e-5)


def test_a_signature_is_chosen_by_name(save, npu):
    folder = save(double=(lambda w, x: x * 2, {"x": ROWS}), negate=(lambda w, x: -x, {"x": ROWS}))
    assert "Choose among 'double', 'negate'" in npu("compile", folder)
    assert npu("compile", folder, "--signature", "negate") == 0
    assert torch_npu.load(folder.with_suffix(".npu"))(torch.ones(1, 3)).sum() == -3


def test_the_data_chooses_a_branch_in_the_file(save, tmp_path):
    def choose(w, x):
        y = tf.cond(x[0, 0] > 0, lambda: tf.reshape(x @ w, [-1]) + 1, lambda: tf.ones([2 * tf.shape(x)[0]]))
        return tf.reshape(y, [tf.shape(x)[0], 2]) + x @ w

    torch_npu.export(save(only=(choose, {"x": ROWS})), tmp_path / "m.npu")
    model, weight = torch_npu.load(tmp_path / "m.npu"), tf.reshape(tf.range(6.0), [3, 2])
    for x in (torch.ones(4, 3), -torch.ones(1, 3)):
        np.testing.assert_array_equal(model(x), choose(weight, tf.constant(x.numpy())))


def test_an_assertion_is_kept(save, tmp_path):
    def checked(_, x):
        tf.Assert(tf.reduce_all(x > 0), [x])
        return tf.sqrt(x)

    torch_npu.export(save(only=(checked, {"x": ROWS})), tmp_path / "m.npu")
    model = torch_npu.load(tmp_path / "m.npu")
    assert model(torch.ones(1, 3)).sum() == 3
    with pytest.raises((RuntimeError, IndexError)):
        model(-torch.ones(1, 3))


@pytest.mark.parametrize(
    ("function", "spec", "flags", "says"),
    [
        (lambda w, x: tf.linalg.det(x[:3]) + tf.unique(x[0])[0], ROWS, [], "(Unique): the size of its output depends"),
        (lambda w, x: x @ w.assign_add(w), ROWS, [], "it changes a variable"),
        (lambda w, x: tf.cond(x[0, 0] > 0, lambda: x, lambda: x[:, 1:]), ROWS, [], "different shapes"),
        (lambda w, x: tf.while_loop(lambda y: y[0, 0] < 9, lambda y: [y + 1], [x])[0], ROWS, [], "the data decides"),
        (lambda w, x: tf.gradients(x * x, x)[0], ROWS, [], "only for inference"),
        (lambda w, x: tf.RaggedTensor.from_row_splits(x[0], [0, 3], validate=False), ROWS, [], "ragged or sparse"),
        (lambda w, x: tf.squeeze(x), ROWS, [], "Give batch one size"),
        (lambda w, x: tf.image.resize(x, [4, 4]), tf.TensorSpec([None, None, 3, 1]), [], "Give x[1] one size"),
        (lambda w, x: x, tf.TensorSpec(None), [], "'x' has no rank"),
        (lambda w, x: x, tf.TensorSpec([], tf.string), [], "the NPU has no string"),
        (lambda w, x: x, ROWS, ["--dim", "rows=2"], "no dimension 'rows'. It has 'batch'"),
        (lambda w, x: x, ROWS, ["--check"], "--check is not for a SavedModel"),
    ],
)
def test_what_cannot_be_compiled_is_named_and_nothing_is_written(save, npu, tmp_path, function, spec, flags, says):
    folder = save(only=(function, {"x": spec}))
    assert says in npu("compile", folder, *flags)
    assert list(tmp_path.iterdir()) == [folder]


def test_a_damaged_model_is_refused_and_none_is_overwritten(save, npu):
    graph = save(only=(lambda w, x: x @ w, {"x": ROWS})) / "saved_model.pb"
    assert "would replace a part" in npu("compile", graph.parent, "-o", graph)
    graph.write_bytes(graph.read_bytes()[:100])
    assert "TensorFlow cannot load it" in npu("compile", graph.parent)
    graph.write_bytes(b"")
    assert "holds no model" in npu("compile", graph.parent)
    graph.unlink()
    assert "but no saved_model.pb" in npu("compile", graph.parent)
    assert "call export(folder)" in npu("compile", "model.keras")
