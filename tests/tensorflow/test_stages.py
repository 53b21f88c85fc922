"""The cache, variables, and the order of clusters and fallbacks."""

import concurrent.futures
import gc

import numpy as np
import pytest
import tensorflow as tf
import torch

import torch_npu
from torch_npu.tensorflow import compile as compile_for_npu


def compiles():
    return torch_npu.stats()["compiles"]


def test_each_signature_and_shape_compiles_once(assert_same):
    def function(x, scale=2, *, extra=None):
        return {"y": x * scale, "others": (tf.shape(x), x if extra is None else x + extra["bias"])}

    compiled, x = compile_for_npu(function), tf.ones([2, 3])
    calls = [((x,), {}), ((x, 3), {}), ((tf.ones([4]),), {}), ((), {"x": x, "extra": {"bias": x[0]}})]
    for args, kwargs in calls * 2:
        assert_same(compiled(*args, **kwargs), function(*args, **kwargs))
    assert_same(compiled(np.ones((2, 3), np.float32)), function(x))
    assert compiles() == len(compiled.report().graphs) == 4


def test_one_trace_serves_every_shape_of_its_signature(assert_same):
    function = tf.function(lambda x: x / tf.cast(tf.size(x), x.dtype), input_signature=[tf.TensorSpec(None)])
    for compiled in (compile_for_npu(function), compile_for_npu(function.get_concrete_function())):
        for x in (tf.ones([2]), tf.ones([3, 4]), [1.0, 2.0]):
            assert_same(compiled(x), function(x))
    assert (function.experimental_get_tracing_count(), compiles()) == (1, 4)


WRITES = {
    "assign": lambda v: v.assign(v * 2),
    "in place": lambda v: v.assign_add(tf.ones_like(v)),
    "slice": lambda v: v[1, :2].assign([7.0, 8.0]),
    "sparse": lambda v: v.scatter_add(tf.IndexedSlices(tf.ones([1, 16]), [3])),
    "in a graph": lambda v: tf.function(lambda: v.assign_sub(tf.ones_like(v)))(),
    "an optimiser's op": lambda v: tf.raw_ops.ResourceApplyGradientDescent(
        var=v.handle, alpha=0.5, delta=tf.ones_like(v)
    ),
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_every_write_to_a_variable_is_seen(assert_same, write):
    weight, x = tf.Variable(tf.random.normal([16, 16])), tf.random.normal([4, 16])
    compiled = compile_for_npu(lambda x: x @ (weight * 2))
    for writes in (0, 1, 2, 0, 1):
        for _ in range(writes):
            write(weight)
        assert_same(compiled(x), x @ (weight * 2))
    assert compiles() == 1


@pytest.mark.parametrize("is_sparse", [False, True])
def test_a_variable_that_has_not_changed_is_not_sent_again(is_sparse):
    weight = tf.Variable(tf.ones([16, 16]))
    if is_sparse:
        WRITES["sparse"](weight)
    compiled = compile_for_npu(lambda x: x @ weight)
    compiled(tf.ones([1, 16]))
    torch_npu.reset_stats()
    compiled(tf.ones([1, 16]))
    steady = torch_npu.stats()["submissions"]
    WRITES["assign"](weight)
    torch_npu.reset_stats()
    compiled(tf.ones([1, 16]))
    assert torch_npu.stats()["submissions"] > steady


def test_variables_may_be_arguments_change_shape_or_decide_one(assert_same):
    grown, rows = tf.Variable([1.0, 2.0], shape=[None]), tf.Variable(1)

    def function(given):
        return tf.reshape(grown * given, [rows, -1])

    compiled = compile_for_npu(function)
    for values, count in (([1.0, 2.0], 2), ([1.0, 2.0, 3.0, 4.0], 2), ([1.0, 2.0, 3.0, 4.0], 4)):
        grown.assign(values), rows.assign(count)
        given = tf.Variable(float(count))
        assert_same(compiled(given), function(given))


def test_reads_and_writes_keep_their_order(assert_same):
    def make():
        state = tf.Variable([1.0, 2.0])

        @tf.function
        def bump(by):
            state.assign_add(by)

        def step(x):
            before = state.read_value()
            bump(tf.sin(x))
            between = state * 2
            state.assign(x * 10)
            return before + between + state, before

        return step, state

    (ours, our_state), (theirs, their_state) = make(), make()
    compiled = compile_for_npu(ours)
    for x in tf.random.normal([3, 2]):
        assert_same((compiled(x), our_state.value()), (theirs(x), their_state.value()))
    assert torch_npu.stats()["fallbacks"] == {"tf.AssignAddVariableOp": 3, "tf.AssignVariableOp": 3}


def test_side_effects_run_once_each_call_and_in_order():
    heard = []

    def function(x):
        tf.py_function(lambda value: heard.append(float(value)), [tf.exp(tf.exp(x * 0) * 0)], [])
        tf.py_function(lambda: heard.append("second"), [], [])

    compiled = compile_for_npu(function)
    assert [compiled(tf.constant(3.0)) for _ in range(2)] == [None, None]
    assert heard == [1, "second"] * 2


def test_an_op_waits_for_the_assertion_that_guards_it():
    def function(x, index):
        with tf.control_dependencies([tf.debugging.assert_less(index, 3, "too far")]):
            return tf.gather(x, index) * 2

    compiled = compile_for_npu(function)
    assert compiled(tf.range(3), tf.constant(2)) == 4
    with pytest.raises(tf.errors.InvalidArgumentError, match="too far"):
        compiled(tf.range(3), tf.constant(3))


def distinct_squares(x):
    distinct, _ = tf.unique(tf.round(x * 2))
    return tf.square(distinct) + tf.reduce_sum(x)


def test_a_fallback_is_counted_reported_and_may_be_forbidden(assert_same):
    compiled = compile_for_npu(distinct_squares)
    with torch_npu.tensorflow.report() as report:
        with pytest.warns(UserWarning, match=r"tf\.Unique falls back"), torch_npu.fallback_policy("warn"):
            compiled(tf.ones([3]))
        assert_same(compiled(x := tf.constant([1.0, 2.0, 1.1])), distinct_squares(x))
    (fallback,) = report.fallbacks
    assert (fallback.op, fallback.count, fallback.filename) == ("tf.Unique", 2, __file__)
    assert fallback.source.startswith("distinct, _ = tf.unique")
    assert torch_npu.stats()["fallbacks"] == {"tf.Unique": 2}
    for graph in (report.graphs[0], compiled.report().graphs[0]):
        assert [region.ops for region in graph.regions] == [3, 2]
        assert [each.reason for each in graph.refusals] == ["the size of its output depends on the data"]
    with pytest.raises(torch_npu.FallbackError, match=r"tf\.Unique"), torch_npu.fallback_policy("error"):
        compiled(x)


def test_both_arms_of_a_branch_on_the_data_run_on_the_npu(assert_same):
    @tf.function
    def function(x):
        return x * 2 if tf.reduce_sum(x) > 0 else x[:1] - 1

    compiled = compile_for_npu(function)
    with torch_npu.fallback_policy("error"):
        for x in [tf.ones([3]), -tf.ones([3])] * 2:
            assert_same(compiled(x), function(x))
    assert compiles() == 3


def collatz(n):
    steps = tf.TensorArray(tf.int32, 0, dynamic_size=True)
    while n != 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps = steps.write(steps.size(), n)
    return steps.stack() * 2


def loop_after_a_fallback(x):
    rows = tf.TensorArray(tf.float32, 3)
    total = tf.linalg.det(x)
    for index in tf.range(3):
        total += x[index, 0]
        rows = rows.write(index, total)
    return rows.stack()


@pytest.mark.parametrize(
    ("function", "x", "fallback", "reason"),
    [
        (collatz, 6, "tf.StatelessWhile", "the data decides"),
        (loop_after_a_fallback, np.eye(3, dtype=np.float32), "tf.MatrixDeterminant", "no lowering"),
        (lambda x: tf.strings.length(x + "!") * 2, "text", "tf.Add", "the NPU has no string"),
        (lambda x: tf.abs(tf.signal.rfft(x)) + 1, [1.0, 2.0], "tf.RFFT", "no lowering"),
        (
            lambda x: tf.while_loop(lambda i, y: i < 2000, lambda i, y: (i + 1, y), (0, x))[1],
            1.0,
            "tf.StatelessWhile",
            "1,024 passes",
        ),
    ],
    ids=["open loop", "late loop", "strings", "complex", "long loop"],
)
def test_what_the_npu_lacks_stays_with_tensorflow(assert_same, function, x, fallback, reason):
    compiled = compile_for_npu(function)
    assert_same(compiled(tf.constant(x)), tf.function(function)(tf.constant(x)))
    reasons = {each.op: each.reason for each in compiled.report().graphs[0].refusals}
    assert reason in reasons[fallback]
    assert ("tf.StatelessWhile" in reasons) == (fallback == "tf.StatelessWhile")


def test_a_refusal_of_one_shape_leaves_the_others_on_the_npu():
    function = tf.function(lambda x: x + tf.constant([1.0, 2.0]), input_signature=[tf.TensorSpec([None])])
    compiled = compile_for_npu(function)
    with pytest.raises(tf.errors.InvalidArgumentError):
        compiled(tf.ones([3]))
    with torch_npu.fallback_policy("error"):
        assert compiled(tf.ones([2])).numpy().tolist() == [2, 3]


def test_each_call_draws_again():
    compiled = compile_for_npu(lambda x: x + tf.random.normal([8]))
    assert not np.array_equal(compiled(tf.zeros([8])), compiled(tf.zeros([8])))


def test_a_target_refuses_what_it_lacks(run_script):
    script = """
        import tensorflow as tf, torch_npu.tensorflow
        compiled = torch_npu.tensorflow.compile(lambda x: x @ x)
        assert compiled(tf.ones([2, 2]))[0, 0] == 2
        print(compiled.report())
    """
    assert "Not compiled: tf.MatMul" in run_script(script, TORCH_NPU_TARGET="edge-tpu").stdout


def test_a_function_that_has_gone_is_still_inlined(parity):
    def function(x):
        y = tf.function(lambda x: tf.cond(tf.shape(x)[0] > 1, lambda: x * 3, lambda: x))(x)
        gc.collect()
        return y

    parity(function, tf.ones([2]))


def test_threads_share_a_compiled_function():
    weight = tf.Variable(2.0)
    compiled = compile_for_npu(
        tf.function(lambda x: tf.reduce_sum(x * weight), input_signature=[tf.TensorSpec([None])])
    )
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        sums = pool.map(lambda n: float(compiled(tf.ones([n % 5]))), range(40))
    assert list(sums) == [2 * (n % 5) for n in range(40)]


def test_misuse_is_named():
    with pytest.raises(TypeError, match="not a str"):
        compile_for_npu("model.keras")
    with pytest.raises(TypeError, match=r"torch\.compile"):
        compile_for_npu(torch.nn.ReLU())
    with pytest.raises(RuntimeError, match="cannot be traced"):
        tf.function(lambda x: compile_for_npu(tf.sin)(x))(1.0)
