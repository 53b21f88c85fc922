"""A file taken through the stages that come before the importer: validate and version, infer, and expand."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from torch_npu._C import compiler, timing
from torch_npu._C import onnx as native
from torch_npu._sizes.bounds import Bound, Ranges
from torch_npu._text.tables import printable
from torch_npu.onnx.reading import dimensions, functions, graphs, inference, model_file, native_graph
from torch_npu.onnx.stages import StageDump

import onnx  # isort: skip (Importing `reading` first gives the install command.)

_MAX_EXPANSIONS = 8  # Bodies in ONNX's definitions use each other, but not so deeply.


def _text(model: onnx.ModelProto) -> str:
    try:
        return onnx.printer.to_text(model)
    except UnicodeDecodeError as error:
        return error.object.decode(errors="backslashreplace")


def operator_name(node: onnx.NodeProto) -> str:
    domain = graphs.domain_of(node)
    return f"{domain}.{node.op_type}" if domain else node.op_type


def describe(node: onnx.NodeProto) -> str:
    origin = functions.origin_of(node)
    return f"{node.name} ({operator_name(node)}{f', in the body of {origin}' if origin else ''})"


class SourceModel:
    """``file.model`` stays as it was read. ``model`` is typed, and calls no function that the importer lacks.

    Raises ``ValueError`` if the file is damaged. If it only cannot be compiled, ``problems`` says why.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        bounds: Mapping[str, Bound] | None = None,
        shapes: dimensions.Shapes | None = None,
        dump: StageDump | None = None,
    ) -> None:
        self.path, self.dump = Path(os.fsdecode(path)), dump or StageDump()
        self.problems: list[str] = []
        with self.naming_the_file():
            self.file = model_file.read(self.path)
            self.model = onnx.ModelProto.FromString(self.file.model.SerializeToString())
            if self.model.functions and functions.inline(self.model, functions.local_bodies(self.model)):
                del self.model.functions[:]
                model_file.check(self.model)
            self._take(*inference.upgrade(self.model))
        self.dump.add("validate", lambda: _text(self.model))
        if shapes and bounds:
            raise ValueError("Give the inputs' shapes or the dimensions, not both.")
        sizes = dimensions.sizes_from_shapes(self.model.graph, shapes) if shapes else bounds
        self.dimensions = dimensions.bind(self.model.graph, {} if sizes is None else sizes)
        self._take(*inference.infer(self.model))
        self.dump.add("infer", lambda: _text(self.model))
        with self.naming_the_file():
            self._expand()
        self.dump.add("expand", lambda: _text(self.model))
        self.translator = native_graph.Translator(graphs.opsets_of(self.model), self.file.tensors)
        self.graph = self.translator.graph(self.model.graph)
        self.nodes = list(self.model.graph.node)

    def survey(self, ranges: Ranges, target: timing.Target | None = None, *, whole: bool) -> list[native.Verdict]:
        """Unless it must compile ``whole``, a node may depend on sizes that are known only when the model runs."""
        with self.naming_the_file():
            return native.survey(self.graph, ranges, target, not whole)

    def check_output(self, path: str | os.PathLike[str]) -> None:
        if os.path.exists(path) and any(each.samefile(path) for each in (self.path, *self.file.tensors.paths)):
            raise ValueError(f"{os.fsdecode(path)} would replace the model or its external data")

    def check_sound(self) -> None:
        if self.problems:
            raise ValueError(printable(f"{self.path} cannot be compiled: {self.problems[0]}"))

    @contextlib.contextmanager
    def naming_the_file(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, compiler.Refusal) as error:
            raise ValueError(printable(f"{self.path} cannot be read: {error}")) from None

    def _take(self, model: onnx.ModelProto, problem: str | None) -> None:
        self.model = model
        if problem:
            self.problems.append(problem)

    def _expand(self) -> None:
        known, opsets = set(native.operator_names()), graphs.opsets_of(self.model)

        def body(node: onnx.NodeProto, types: functions.Types) -> onnx.FunctionProto | None:
            return None if operator_name(node) in known else functions.standard_body(node, types, opsets)

        for _ in range(_MAX_EXPANSIONS):
            lacking = {(x.op_type, x.domain) for x in graphs.all_nodes(self.model) if operator_name(x) not in known}
            if (
                self.problems
                or not any(functions.is_defined(*each) for each in lacking)
                or not functions.inline(self.model, body)
            ):
                break
            self._take(*inference.infer(self.model))
