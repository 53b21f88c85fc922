"""Loops, branches and selections, against ONNX Runtime."""

import numpy as np
import pytest


def test_the_data_decides_a_branch(make_file):
    file = make_file(
        """(float[n, 4] x) => (float[n, 4] y, float[n, 4] z) {
            total = ReduceSum <keepdims = 0> (x)  is_over = Greater(total, zero)
            y = If(is_over) <then_branch = a () => (float[n, 4] p) { p = MatMul(x, w) },
                             else_branch = b () => (float[n, 4] q) { q = Add(x, bias) }>
            z = Mul(y, bias) }""",
        dimensions={"n": (1, 9)},
        zero=0.0,
        w=(4, 4),
        bias=(4,),
    )
    for x in (np.ones((1, 4), np.float32), -np.ones((7, 4), np.float32)):
        file.check(x)


def test_branches_of_two_shapes_are_refused(make_file):
    file = make_file("""(bool c, float[4] x) => (float[?] y) {
        y = If(c) <then_branch = a () => (float[4] p) { p = Neg(x) },
                   else_branch = b () => (float[8] q) { q = Concat <axis = 0> (x, x) }> }""")
    with pytest.raises(RuntimeError, match=r"one is float\w*\[4\] and the other float\w*\[8\]"):
        file.exported()


@pytest.mark.parametrize("start", [0.01, 3.0, 500.0])
def test_a_loop_that_ends_early_stacks_only_its_passes(make_file, start):
    file = make_file(
        """(float[1] x) => (float[1] last, float[?, 1] all) {
            is_small = Less(x, limit)
            last, all = Loop(most, is_small, x) <
                body = b (int64 i, bool[1] go, float[1] a) => (bool[1] on, float[1] next, float[1] row) {
                next = Add(a, a)  on = Less(next, limit)  place = Cast <to = 1> (i)  row = Mul(a, place) }> }""",
        limit=100.0,
        most=np.int64(10),
    )
    file.check(np.float32([start]))


@pytest.mark.parametrize("count", [0, 1, 5])
def test_a_loop_takes_its_count_from_an_input(make_file, count):
    file = make_file(
        """(int64 n, float[2, 4] x) => (float[2, 4] y) {
            y = Loop(n, , x) <body = b (int64 i, bool go, float[2, 4] a) => (bool on, float[2, 4] next) {
                on = Identity(go)  t = MatMul(a, w)  next = Tanh(t) }> }""",
        w=(4, 4),
    )
    file.check(np.array(count), np.ones((2, 4), np.float32))


def test_scan_takes_its_axes_and_directions_at_any_length(make_file):
    file = make_file(
        """(float[3] first, float[3, n] x, float[n, 3] y) => (float[3] last, float[3, n] all) {
            last, all = Scan(first, x, y) <num_scan_inputs = 2, scan_input_axes = [1, 0],
                scan_input_directions = [1, 0], scan_output_axes = [-1], scan_output_directions = [1],
                body = b (float[3] s, float[3] a, float[3] b) => (float[3] next, float[3] row) {
                    t = Mul(s, a)  next = Add(t, b)  row = Neg(next) }> }""",
        dimensions={"n": (1, 50)},
    )
    for steps in (1, 2, 17):
        file.check(n=steps)


def test_a_recurrent_layer_takes_any_length(make_file):
    file = make_file(
        """(float[n, 2, 3] x) => (float[n, 2, 2, 5] y, float[2, 2, 5] h) {
            y, h = LSTM <hidden_size = 5, direction = "bidirectional"> (x, w, r) }""",
        dimensions={"n": (1, 9000)},
        w=(2, 20, 3),
        r=(2, 20, 5),
    )
    for steps in (1, 2, 5000):
        file.check(n=steps)


@pytest.mark.parametrize("shift", [-9, 0, 9])
def test_nonzero_and_compress_feed_later_nodes(make_file, shift):
    file = make_file(
        """(float[n, 3] x) => (float[?] y, float[?, 3] z) {
            is_over = Greater(x, zero)  places = NonZero(is_over)  rows = Transpose(places)  y = GatherND(x, rows)
            column = Gather <axis = 1> (is_over, one)  kept = Compress <axis = 0> (x, column)  z = Softmax(kept) }""",
        dimensions={"n": (1, 40)},
        zero=0.0,
        one=np.int64(1),
    )
    for rows in (1, 30):
        file.check(file.samples(n=rows)[0] + shift)


@pytest.mark.parametrize(("centres", "least"), [(0, 0.3), (1, -9.0), (0, 9.0)])
def test_suppression_in_batches_and_classes(make_file, centres, least):
    file = make_file(
        f"""(float[2, 60, 4] boxes, float[2, 3, 60] scores) => (int64[?, 3] y) {{
            y = NonMaxSuppression <center_point_box = {centres}> (boxes, scores, most, overlap, least) }}""",
        most=np.int64([20]),
        overlap=np.float32([0.2]),
        least=np.float32([least]),
    )
    boxes, scores = file.samples()
    file.check(np.abs(boxes) if centres else boxes, scores)


def test_the_body_may_end_a_loop_that_has_no_condition_of_its_own(make_file):
    file = make_file(
        """(int64 n, float[2] x) => (float[2] y) {
            y = Loop(n, , x) <body = b (int64 i, bool go, float[2] a) => (bool on, float[2] next) {
                on = Less(i, one)  next = Add(a, a) }> }""",
        one=np.int64(1),
    )
    file.check(np.array(5), np.float32([1, 2]))
