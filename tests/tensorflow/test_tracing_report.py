"""The report of traces. Each cause of a retrace is made, and then cured as its advice says."""

import collections
import json
import queue
import random
import subprocess
import sys
import time
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import torch_npu
from torch_npu.tensorflow import report

Pair = collections.namedtuple("Pair", "low high")


class Settings:
    rate = 2.0


def anything(x, *others):
    return tf.constant(1)


def retraces(values, **settings):
    function = tf.function(anything, **settings)
    with report(parity=False) as found:
        for value in values:
            function(value)
    assert function.experimental_get_tracing_count() == 1 + len(found.retraces)
    return found.retraces


def with_advised_signature(values, advice):
    return retraces(values, input_signature=[eval(advice[advice.index("tf.TensorSpec") :].rstrip("."))])


def passing(change):
    return lambda values, advice: retraces(map(change, values))


def stacked(values, advice):
    return retraces(map(tf.stack, values), input_signature=[tf.TensorSpec([None])])


ONE, KEPT = tf.ones([]), Settings()
# The cause, two values, the argument that is blamed, what the advice says, and a way to follow it.
CAUSES = [
    ("shape", tf.ones([2, 3]), tf.ones([5, 3]), "x", "tf.TensorSpec([None, 3], tf.float32)", with_advised_signature),
    ("shape", np.ones(2), np.ones(3), "x", "tf.TensorSpec([None], tf.float64)", with_advised_signature),
    ("rank", tf.ones([2]), tf.ones([2, 3]), "x", "tf.TensorSpec(None, tf.float32)", with_advised_signature),
    ("dtype", ONE, tf.ones([], tf.int32), "x", "tf.cast(x, tf.float32)", passing(lambda x: tf.cast(x, tf.float32))),
    ("value", 1, 2, "x", "tf.constant(x)", passing(tf.constant)),
    ("value", True, False, "x", "tf.constant(x)", passing(tf.constant)),
    ("value", "a", "b", "x", "tf.constant(x)", passing(tf.constant)),
    (
        "value",
        {"k": Pair(ONE, 1)},
        {"k": Pair(ONE, 2)},
        "x['k'].high",
        "tf.constant(x['k'].high)",
        passing(lambda x: tf.nest.map_structure(tf.constant, x)),
    ),
    ("type", ONE, 1.0, "x", "tf.convert_to_tensor", passing(tf.convert_to_tensor)),
    ("type", [ONE], (ONE,), "x", "the same form", passing(list)),
    ("length", [ONE], [ONE, ONE], "x", "tf.stack(x)", stacked),
    ("keys", {"a": ONE}, {"a": ONE, "b": ONE}, "x", "the same keys", passing(lambda x: {"b": ONE * 0} | x)),
    ("object", KEPT, Settings(), "x", "the same object", passing(lambda x: KEPT)),
]


@pytest.mark.parametrize(
    ("cause", "old", "new", "argument", "advice", "cure"), CAUSES, ids=[each[0] for each in CAUSES]
)
def test_a_retrace_names_its_argument_its_line_and_a_cure_that_works(cause, old, new, argument, advice, cure):
    (retrace,) = retraces([old, new, old, new])
    assert (retrace.function, retrace.cause, retrace.argument) == ("anything", cause, argument)
    assert (retrace.filename, retrace.source) == (__file__, "function(value)")
    assert retrace.old != retrace.new
    assert advice in retrace.advice
    assert cure([old, new], retrace.advice) == []


def test_the_advised_signature_admits_every_call_so_far():
    values = [tf.ones(shape) for shape in ([1, 2, 3], [4, 2, 3], [4, 5, 3])]
    advice = retraces(values)[-1].advice
    assert "[None, None, 3]" in advice
    assert with_advised_signature(values, advice) == []


def test_a_trace_that_tensorflow_has_relaxed_needs_no_cure():
    (retrace,) = retraces([tf.ones([length]) for length in (2, 3, 4)], reduce_retracing=True)
    assert (retrace.new, retrace.advice[:7]) == ("float32[None]", "Nothing")


def test_tensorflows_own_functions_are_left_out():
    with report() as found:
        for _ in range(2):
            tf.data.Dataset.range(2).map(lambda x: x + 1)
    assert found.functions == []


def test_another_number_of_arguments_is_a_cause():
    function = tf.function(anything)
    with report() as found:
        function(ONE), function(ONE, ONE), function(ONE, ONE * 2)
    assert [(each.cause, each.old) for each in found.retraces] == [("arguments", "not given")]


def test_a_function_that_is_made_again_is_a_cause():
    with report() as found:
        for _ in range(3):
            tf.function(lambda x: x + 1)(ONE)
        kept = tf.function(lambda x: x + 2)
        for _ in range(3):
            kept(ONE)
    assert [(each.cause, each.count, each.argument) for each in found.retraces] == [("function", 2, None)]


def test_another_scope_is_a_cause():
    @tf.function
    def inner(x):
        return x

    with report() as found, tf.distribute.OneDeviceStrategy("CPU:0").scope():
        inner(ONE), inner(ONE)
        assert found.retraces == []
    with report() as found:
        inner(ONE)
    assert [each.cause for each in found.retraces] == ["context"]


def test_the_nearest_earlier_trace_is_compared_even_from_before_the_report():
    function = tf.function(lambda x, flag: x)
    function(tf.ones([1]), True), function(tf.ones([2]), False)
    with report() as found:
        function(tf.ones([1]), "other")
        assert [(each.argument, each.old) for each in found.retraces] == [("flag", "True")]
        function(tf.ones([1], tf.int32), "third")
    assert [each.cause for each in found.retraces[1:]] == ["dtype", "value"]


class Counter(tf.Module):
    total = None

    @tf.function
    def add(self, x):
        if self.total is None:
            self.total = tf.Variable(0.0)
        return self.total.assign_add(x)


def test_new_variables_and_other_instances_are_no_retraces():
    first, second = Counter(), Counter()
    with report() as found:
        assert [float(each.add(ONE)) for each in (first, first, second)] == [1, 2, 1]
    (function,) = found.functions
    assert (function.name, function.source, found.retraces) == ("add", "@tf.function", [])
    assert [each.signature for each in function.concrete_functions] == ["(x: float32[])"] * 4
    assert function.concrete_functions[1].reason == "its first trace created variables"
    assert [each.agrees for each in found.parity] == [None, None]


SCALE, CALLS = 2.0, 0


def scaled(x):
    return x * SCALE


@pytest.mark.parametrize("autograph", [True, False])
def test_a_python_value_that_changes_is_found_stale(monkeypatch, autograph):
    offset, settings, table = 1.0, Settings(), {"shift": np.zeros(2, np.float32)}

    @tf.function(autograph=autograph)
    def function(x, steps):
        local = np.pi
        for _ in range(steps):
            x = scaled(x) + offset * settings.rate + table["shift"] + local
        return x

    with report() as found:
        function(ONE, 2)
        assert {each.name: (each.old, each.new) for each in found.frozen} == {
            "SCALE": ("2.0", None),
            "offset": ("1.0", None),
            "settings.rate": ("2.0", None),
            "table['shift']": ("[0. 0.]", None),
        }
        monkeypatch.setitem(globals(), "SCALE", 3.0)
        offset, settings.rate, table["shift"][1] = 5.0, 4.0, 6.0
        function(ONE, 2)
    assert sorted(each.new for each in found.frozen) == ["3.0", "4.0", "5.0", "[0. 6.]"]
    assert next(each.source for each in found.frozen if each.name == "SCALE") == "return x * SCALE"
    assert [each.agrees for each in found.parity] == [True, False]
    assert "SCALE has changed, but function still uses its old value" in str(found)


def test_side_effects_are_found_and_never_repeated(capsys):
    log, settings, numbers = [], Settings(), iter(range(9))

    @tf.function
    def function(x):
        global CALLS
        CALLS += 1
        print("tracing")
        if x > 0:
            log.append(1)
        settings.last = next(numbers)
        own = []
        own.append(x)
        if len(own) > 1:
            print("never")
        return x + random.random() + np.random.rand() + time.time()

    before = CALLS
    with report() as found:
        function(ONE), function(ONE)
    names = {kind: sorted(each.name for each in found.frozen if each.kind == kind) for kind in ("side effect", "value")}
    assert names["side effect"] == ["CALLS", "log.append", "numbers", "print", "settings.last"]
    assert names["value"] == ["np.random.rand", "random.random", "time.time"]
    assert (CALLS - before, log, capsys.readouterr().out) == (1, [1], "tracing\n")
    assert [each.agrees for each in found.parity] == [None]


def test_an_effect_under_another_name_is_found_and_not_repeated():
    first, second, waiting = [], [], queue.Queue()

    def note(given):
        given.append(1)

    def renamed(x):
        same = first
        same.append(1)
        return x

    with report() as found:
        for function in (renamed, lambda x: note(second) or x, lambda x: waiting.put(1) or x):
            tf.function(function, autograph=False)(ONE)
    assert (first, second, waiting.qsize()) == ([1], [1], 1)
    assert {each.name for each in found.frozen} == {"same.append", "given.append", "waiting.put"}


def test_a_librarys_file_is_not_written_again(tmp_path):
    path = tmp_path / "log"

    def appends(x):
        subprocess.run(["sh", "-c", f"echo a >> {path}"], check=True)
        return x

    def rewrites(x):
        path.write_text(path.read_text() + "b")
        return x

    with report() as found:
        tf.function(appends)(ONE), tf.function(rewrites)(ONE)
    assert (path.read_text(), [each.agrees for each in found.parity]) == ("a\nb", [None, None])


def test_a_branch_that_only_eager_mode_takes_has_no_effect():
    total, log, settings = tf.Variable(0.0), [], {"counts": False, "logs": False}

    @tf.function
    def function(x):
        if settings["counts"]:
            total.assign_add(1.0)
        if settings["logs"]:
            log.append(1)
        return x

    with report() as found:
        function(ONE)
        settings["counts"] = True
        function(ONE)
        settings.update(counts=False, logs=True)
        function(ONE)
    assert (total.numpy(), log, [each.agrees for each in found.parity]) == (0, [], [True, None, None])


def test_a_report_without_parity_forbids_it_to_the_others():
    with report() as outer, report(parity=False):
        tf.function(anything)(ONE)
    assert outer.parity == []


def test_the_effects_of_an_inner_function_that_is_traced_already_are_not_repeated():
    log = []
    inner = tf.function(lambda x: log.append(1) or x)
    with report() as found:
        inner(ONE)
        tf.function(lambda x: inner(x) + 1)(ONE)
    with report() as later:
        tf.function(lambda x: inner(x) + 2)(ONE)
    assert [each.agrees for each in found.parity + later.parity] == [None] * 3
    assert len(log) == inner.experimental_get_tracing_count()


def test_a_users_layer_inside_keras_is_examined():
    class Scaled(keras.Layer):
        def build(self, shape):
            self.gain = 3.0

        def call(self, x):
            return x * self.gain

    model = keras.Sequential([keras.Input((2,)), layer := Scaled()])
    compiled = torch_npu.tensorflow.compile(model)
    with report() as found:
        compiled(tf.ones([1, 2]))
        layer.gain = 4.0
        compiled(tf.ones([1, 2]))
    assert [(each.name, each.old, each.new) for each in found.frozen] == [("self.gain", "3.0", "4.0")]


@pytest.mark.parametrize(
    ("function", "agrees", "says"),
    [
        (lambda x: {"y": tf.sqrt(-x), "n": 3, "s": "text", "none": None}, True, "agree"),
        (lambda x: print("once") or x, True, "agree"),
        (lambda x: x + int(tf.executing_eagerly()), False, "up to 1 apart"),
        (lambda x: x[None] if tf.executing_eagerly() else x, False, "the shapes are [1] and []"),
        (lambda x: [tf.gather([1], 5) if tf.executing_eagerly() else 0, x][1], False, "raises InvalidArgumentError"),
        (lambda x: x + tf.random.normal([]), None, "RandomStandardNormal would run again"),
    ],
)
def test_the_first_call_is_compared_with_eager_mode(capsys, function, agrees, says):
    traced = tf.function(function, autograph=False)
    with report() as found:
        traced(ONE), traced(ONE)
    ((verdict, reason),) = [(each.agrees, each.reason) for each in found.parity]
    assert verdict is agrees
    assert says in reason
    assert capsys.readouterr().out.count("once") <= 1


def test_a_slow_eager_run_is_given_up(monkeypatch):
    @tf.function
    def count(n):
        total = 0
        for _ in tf.range(n):
            total += 1
        return total

    monkeypatch.setattr("torch_npu.tensorflow.tracing.parity._PATIENCE_SECONDS", 0.01)
    with report() as found:
        assert count(tf.constant(10_000)) == 10_000
    assert [(each.agrees, "took over" in each.reason) for each in found.parity] == [(None, True)]
    assert count(tf.constant(3)) == 3


def test_reports_nest_and_leave_no_hook():
    function, hooks = tf.function(anything), (type(tf.function(anything)).__call__, sys.gettrace())
    with report() as outer, torch_npu.report() as of_pytorch:
        with report() as inner:
            function(1)
        function(2)
        with pytest.raises(ZeroDivisionError):
            tf.function(lambda: 1 / 0, autograph=False)()
    function(3)
    assert [len(each.functions[0].concrete_functions) for each in (inner, outer)] == [1, 2]
    assert of_pytorch.recompiles == []
    assert hooks == (type(function).__call__, sys.gettrace())


def shape_of(value):
    if isinstance(value, list):
        return [shape_of(each) for each in value[:1]]
    return {key: shape_of(each) for key, each in value.items()} if isinstance(value, dict) else None


def test_npu_run_reports_a_tensorflow_script_in_the_stored_form(tmp_path):
    script = """
import tensorflow as tf, torch_npu.tensorflow
RATE = 2.0
@tf.function
def scale(x, label):
    return tf.unique(x * RATE)[0]
scale(tf.ones([2]), "a")
torch_npu.tensorflow.compile(scale)(tf.ones([2]), "<b>")
"""
    (tmp_path / "script.py").write_text(script)
    command = [Path(sys.executable).with_name("npu"), "run", "script.py", "--report", "report.json"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    found = json.loads((tmp_path / "report.json").read_text())
    assert [(each["argument"], each["lineno"]) for each in found["retraces"]] == [("label", 8)]
    stored = json.loads((Path(__file__).parents[1] / "compat" / "tensorflow_report_v1.json").read_text())
    assert shape_of(found) == shape_of(stored)


def test_a_users_text_stays_text_in_the_page(tmp_path):
    function = tf.function(anything)
    with report() as found:
        function("a"), function("<script>")
    found.save(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "<b>1</b> retrace<" in page
    assert "&lt;script&gt;" in page
    assert "<script>" not in page
