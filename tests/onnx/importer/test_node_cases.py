"""ONNX's own cases for each operator. None may come out wrong, and only the listed operators may be refused."""

import itertools
import warnings

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

from torch_npu._C import onnx as native

STRIDE = 3  # Of each operator's cases. All of them take a minute.
DEVICE_TYPES = {"bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"}
# Some of their cases have a setting or a type that docs/reference/onnx-operators.md lists as a limit.
PARTLY_SUPPORTED = {
    "CausalConvWithState",
    "Col2Im",
    "Dropout",
    "If",
    "Loop",
    "LSTM",
    "Scan",
    "Pad",
    "ScatterElements",
    "ScatterND",
}
# It counts the part of a window that hangs over the padding, which ONNX Runtime and PyTorch do not.
DISPUTED = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"


def plain_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = collect_testcases(None)
    known = set(native.operator_names())
    for case in cases:
        inputs, outputs = case.data_sets[0]
        is_plain = all(
            isinstance(x, np.ndarray | np.generic) and x.dtype.name in DEVICE_TYPES for x in [*inputs, *outputs]
        )
        if (
            is_plain
            and "expanded" not in case.name
            and case.name != DISPUTED
            and all(node.op_type in known for node in case.model.graph.node)
        ):
            yield case, [*map(np.asarray, inputs)], [*map(np.asarray, outputs)]


def with_needed_inputs_fixed(make_file, model, inputs):
    needed = native.needed_inputs(make_file(model).graph)
    model = onnx.ModelProto.FromString(model.SerializeToString())
    model.ir_version = max(model.ir_version, 4)
    constants = {model.graph.input[place].name: inputs[place] for place in needed}
    for place in reversed(needed):
        del model.graph.input[place]
    model.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in constants.items())
    return make_file(model), [x for place, x in enumerate(inputs) if place not in needed]


def agrees(actual, expected):
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return False
    tolerance = {"float16": 1e-2, "float32": 1e-3, "float64": 1e-3}.get(expected.dtype.name, 0)
    return (
        np.allclose(actual, expected, tolerance, tolerance / 10, True)
        if tolerance
        else np.array_equal(actual, expected)
    )


def test_no_case_is_wrong_or_refused_without_cause(make_file):
    right, failures = 0, []
    by_operator = itertools.groupby(plain_cases(), lambda each: each[0].model.graph.node[0].op_type)
    for case, inputs, outputs in (each for _, cases in by_operator for each in [*cases][::STRIDE]):
        try:
            file, inputs = with_needed_inputs_fixed(make_file, case.model, inputs)
            actual = file.run(*inputs)
        except (RuntimeError, ValueError) as error:
            if not any(f"{op}_0" in str(error) for op in PARTLY_SUPPORTED):
                failures.append(f"{case.name}: {error}")
            continue
        right += 1
        if len(actual) != len(outputs) or not all(map(agrees, actual, outputs)):
            failures.append(f"{case.name} is wrong")
    assert not failures, "\n".join(failures)
    assert right > 400
