"""Writes a signature of a SavedModel as a ``.npu`` file."""

import importlib.metadata
import itertools
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from torch_npu import npu
from torch_npu._C import compiler as native
from torch_npu._files import drafts
from torch_npu._sizes import bounds, examples
from torch_npu._source import Source
from torch_npu._text.tables import printable
from torch_npu.tensorflow import graph, operators, transfers
from torch_npu.tensorflow.arrays import Array, Builder, Held, Known, NotYetKnownError, Value, torch_dtype
from torch_npu.tensorflow.sizes import Formula, Size, example_of, noting_fixed, operand_of
from torch_npu.tensorflow.walk import DEPENDS_ON_DATA, NO_LOWERING, Walk

_DEFAULT_SIGNATURE = "serving_default"


class _Verdict(NamedTuple):
    subject: str
    refusal: str


class _Recording(NamedTuple):
    recorder: native.Recorder
    refused: list[_Verdict]
    fixed: dict[graph.Node, list[Size]]  # The sizes that each op cannot leave open.


def _subject(node: graph.Node) -> str:
    return f"{node.name.rpartition('>')[2]} ({node.op})"


def _in_order(names: Iterable[str]) -> list[str]:
    """TensorFlow numbers a list's items, and output_2 comes before output_10."""
    return sorted(names, key=lambda name: re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), name))


class _File:
    """The host of a Module that holds its own weights."""

    is_file = True

    def __init__(self, captures: Mapping[str, tf.Tensor]) -> None:
        self._tensors = dict(captures)
        self._stored_count = 0
        self.inputs: dict[str, tuple[native.Ref, list[Size]]] = {}

    def shape(self, tensor: Held) -> Sequence[Size]:
        return self.inputs[tensor.name][1] if tensor.name in self.inputs else list(self._tensors[tensor.name].shape)

    def elements(self, tensor: Held) -> np.ndarray[Any, Any]:
        if tensor.name in self.inputs:
            raise NotYetKnownError
        return np.asarray(self._tensors[tensor.name])

    def read(self, variable: Held, dtype: tf.DType, is_shape_fixed: bool) -> Held:
        name = f"variable {variable.name.rpartition(':')[2]}"
        self._tensors[name] = tf.raw_ops.ReadVariableOp(resource=self._tensors[variable.name], dtype=dtype)
        return Held(name, dtype)

    def declare(self, recorder: native.Recorder, tensor: Held | Known) -> native.Ref:
        if isinstance(tensor, Held) and tensor.name in self.inputs:
            return self.inputs[tensor.name][0]
        self._stored_count += 1
        name = tensor.name if isinstance(tensor, Held) else f"constant {self._stored_count}"
        values = transfers.host_view(self._tensors[name] if isinstance(tensor, Held) else tensor.in_tensorflow)
        return recorder.stored(native.Stored(name, values.dtype, list(values.shape), lambda: values, False))


def _choose(signatures: Mapping[str, Any], name: str | None) -> Any:
    name = name or (next(iter(signatures)) if len(signatures) == 1 else _DEFAULT_SIGNATURE)
    if not signatures:
        raise ValueError("It has no signature. Save it with signatures=, or with a Keras model's export.")
    if name not in signatures:
        raise ValueError(f"It has no signature {name!r}. Choose among {', '.join(map(repr, signatures))}.")
    return signatures[name]


class _Signature:
    def __init__(self, folder: Path, name: str | None, given: Mapping[str, bounds.Bound]) -> None:
        try:
            self._model = tf.saved_model.load(os.fspath(folder))  # It owns the variables.
        except Exception as error:  # A damaged folder gives errors of many kinds.
            reason = str(error).strip().partition("\n")[0]
            if "there are 0 MetaGraphs" in reason:
                reason = "its saved_model.pb holds no model. It may be empty, or a bare GraphDef."
            raise ValueError(f"TensorFlow cannot load it: {reason}") from error
        self._function = _choose(self._model.signatures, name)
        self._graph = graph.flatten(self._function.graph, Source())
        graph.refuse_training(self._graph)
        self._specs: dict[str, tf.TensorSpec] = dict(sorted(self._function.structured_input_signature[1].items()))
        for label, each in (*self._specs.items(), *self._function.structured_outputs.items()):
            if not isinstance(each, tf.TensorSpec | tf.Tensor):
                raise ValueError(f"Its {label!r} is ragged or sparse, and a file takes and gives only dense tensors.")
        self._axes = {name: self._named_axes(name, spec, given) for name, spec in self._specs.items()}
        found = {
            axis: bounds.Dimension(axis, index == 0)
            for axes in self._axes.values()
            for index, axis in enumerate(axes)
            if isinstance(axis, str)
        }
        self._meanings = bounds.applied(found, given)
        self.dimensions = list(dict.fromkeys(self._meanings.values()))

    @staticmethod
    def _named_axes(name: str, spec: tf.TensorSpec, given: Mapping[str, bounds.Bound]) -> list[int | str]:
        """The inputs share their first axis, unless one is given a bound under its own name."""
        if spec.shape.rank is None:
            raise ValueError(f"Its input {name!r} has no rank. Save it with a shape, in which any size may be None.")
        axes = [f"{name}[{axis}]" if size is None else size for axis, size in enumerate(spec.shape)]
        return ["batch" if axis == f"{name}[0]" and axis not in given else axis for axis in axes]

    def _declare_inputs(self, builder: Builder, file: _File, ranges: bounds.Ranges) -> None:
        recorder, sizes = builder.recorder, dict[str, Size]()
        for name, (least, most, example) in ranges.items():
            example = max(example, min(2, most))  # 1 would hide which sizes follow this one.
            sizes[name] = (
                least if least == most else Formula(recorder, recorder.variable(name, least, most, example), example)
            )
        places = dict(zip(self._specs, self._graph.inputs, strict=False))
        for name in _in_order(places):
            place, spec = places[name], self._specs[name]
            shape = [sizes[self._meanings[axis].name] if isinstance(axis, str) else axis for axis in self._axes[name]]
            try:
                ref = recorder.input(
                    name, torch_dtype(spec.dtype), [*map(operand_of, shape)], native.InputKind.VARIABLE
                )
            except native.Refusal as refusal:
                raise ValueError(f"Its input {name!r} cannot be on the device: {refusal}.") from None
            file.inputs[place] = ref, shape

    def record(self, ranges: bounds.Ranges) -> _Recording:
        flat, function = self._graph, self._function
        file = _File(dict(zip(flat.inputs[len(self._specs) :], function.captured_inputs, strict=True)))
        builder = Builder(file, native.Recorder())
        self._declare_inputs(builder, file, ranges)
        values: dict[str, Value] = {
            name: builder.array(Held(name, given.dtype))
            for name, given in zip(flat.inputs, function.graph.inputs, strict=True)
        }
        walk, refused, fixed = Walk(builder), [], dict[graph.Node, list[Size]]()
        for node in flat.nodes:
            try:
                if all(name in values for name in node.inputs):
                    with noting_fixed(fixed.setdefault(node, [])):
                        values |= walk.visit(node, [values[name] for name in node.inputs], flat)
                elif node.op not in operators.TABLE:
                    raise native.Refusal(operators.why_missing(node) or NO_LOWERING)
            except (native.Refusal, NotYetKnownError) as error:
                refused.append(_Verdict(_subject(node), str(error) or DEPENDS_ON_DATA))
        places = dict(zip(sorted(function.structured_outputs), flat.outputs, strict=False))
        for name in () if refused else _in_order(places):
            try:
                result = values[places[name]]
                assert isinstance(result, Array)
                builder.recorder.module.output(name, result.ref, [])
            except native.Refusal as refusal:
                refused.append(_Verdict(f"the output {name!r}", str(refusal)))
        return _Recording(builder.recorder, refused, fixed)

    def survey(self, ranges: bounds.Ranges) -> list[_Verdict]:
        return self.record(ranges).refused

    def refuse_false_ranges(self, ranges: bounds.Ranges, recording: _Recording) -> None:
        """The file would claim a range, and take only the size at which it was recorded."""
        suspects = [node for node, each in recording.fixed.items() if any(isinstance(x, Formula) for x in each)]
        names = [name for name, (least, most, _) in ranges.items() if least < most]
        groups = [*([name] for name in names), names] if suspects else []  # Some can only change together.
        for group, (times, more) in itertools.product(groups, ((2, 0), (1, 1), (1, -1))):
            tried = dict(ranges)
            for name in group:
                least, most, example = ranges[name]
                size = min(max(example * times + more, least), most)
                tried[name] = size, size, size
            other = self.record(tried)
            for node in () if other.refused else suspects:
                if [*map(example_of, recording.fixed[node])] != [*map(example_of, other.fixed[node])]:
                    raise RuntimeError(
                        printable(
                            f"{_subject(node)} needs a size that cannot be dynamic. Give {' and '.join(group)} one "
                            "size, with --dim or dimensions=."
                        )
                    )


def _refusal(folder: Path, ranges: bounds.Ranges, refused: list[_Verdict]) -> str:
    sizes = ", ".join(f"{name} = {example}" for name, (_, _, example) in ranges.items())
    lines = [
        f"{len(refused)} op(s) of {folder} cannot run on the NPU{f', at {sizes}' if sizes else ''}:",
        *(f"  {subject}: {reason}" for subject, reason in refused),
        "TensorFlow can run those on the CPU, and the rest on the NPU: see torch_npu.tensorflow.compile.",
    ]
    return "\n".join(map(printable, lines))


def write(
    folder: Path, path: str | os.PathLike[str], source_map: bool, name: str | None, given: Mapping[str, bounds.Bound]
) -> bounds.Ranges:
    """Gives the range that each dimension has in the file."""
    if os.path.exists(path) and Path(path).resolve().is_relative_to(folder.resolve()) and Path(path).suffix != ".npu":
        raise ValueError(f"{os.fsdecode(path)} would replace a part of the SavedModel")
    producer = f"torch_npu {importlib.metadata.version('torch-npu-emulator')}, from TensorFlow {tf.__version__}"

    def bake(ranges: bounds.Ranges) -> None:
        recorder, refused, _ = recording = signature.record(ranges)
        if refused:
            raise RuntimeError(_refusal(folder, ranges, refused))
        signature.refuse_false_ranges(ranges, recording)
        native.bake([("forward", recorder.module, "")], os.fsencode(draft), npu.current_device(), producer, source_map)

    with drafts.replacing(path) as draft, examples.explaining_refusals():
        try:
            signature = _Signature(folder, name, given)
            ranges, _ = examples.find(signature.dimensions, signature.survey, at_most=False)
        except ValueError as error:
            raise ValueError(printable(f"{folder} cannot be compiled. {error}")) from error.__cause__
        return examples.bake_widest(signature.dimensions, ranges, signature.survey, bake)
