"""A recorded program, with its tables of IDs. Each part is parsed when it is first asked for."""

import functools
import math
import re
import types
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple, cast

from torch_npu._C import recording as native
from torch_npu.debugger.store.container import Container
from torch_npu.debugger.store.costs import Costs
from torch_npu.debugger.store.layout import Blob
from torch_npu.debugger.store.tensor import STORAGE
from torch_npu.timing.places import Places

_PRODUCT = re.compile("matmul|convolution|winograd|attention|depthwise")
_FAMILY = re.compile(
    r"\b[a-z_\d]*?(batch_norm|layer_norm|group_norm|attention|max_pool\dd|(?:de)?quantize)(?!\w*backward)\w*"
)
_MOVES = ("copy", "gather", "scatter", "pack")


class Source(NamedTuple):
    name: str = ""
    op: str = ""
    module_path: str = ""
    file: str = ""
    line: int = 0

    @property
    def is_onnx_node(self) -> bool:
        """ONNX's ops have capitals, and PyTorch's do not."""
        return self.op[:1].isupper() and not self.line


class View(NamedTuple):
    """Elements of an argument or of the arena, which is the binding after the last argument."""

    binding: int
    dtype: str
    offset_bytes: int
    sizes: tuple[int, ...]
    strides: tuple[int, ...]

    @property
    def size_bytes(self) -> int:
        return math.prod(self.sizes) * STORAGE[self.dtype].itemsize

    @property
    def end_bytes(self) -> int:
        last = sum((size - 1) * stride for size, stride in zip(self.sizes, self.strides, strict=True))
        return self.offset_bytes + (last + 1) * STORAGE[self.dtype].itemsize * (0 not in self.sizes)


class Instruction(NamedTuple):
    name: str
    text: str
    reads: list[View]
    writes: list[View]

    @property
    def engine(self) -> str:
        return "matrix" if _PRODUCT.search(self.name) else "DMA" if self.name in _MOVES else "vector"


class Value(NamedTuple):
    source: int
    result: int
    fate: str
    instruction: int  # -1 for an input.
    constant: int
    view: View | None


class Buffer(NamedTuple):
    binding: int
    offset_bytes: int
    size_bytes: int
    first: int
    last: int
    overwrites: int


class Slot(NamedTuple):
    """A tensor that is in memory once ``instruction`` has run."""

    value: int  # As in a `Key`.
    instruction: int
    view: View


class Label(NamedTuple):
    layer: str = ""
    op: str = ""
    file: str = ""
    line: int = 0


def short_op(op: str) -> str:
    """Without its namespace and overload, and with "batch_norm" for "_native_batch_norm_legit_no_training"."""
    return "+".join(_FAMILY.sub(r"\1", each.rpartition("::")[2].partition(".")[0]) for each in op.split("+"))


def typed(record: Any, *values: object) -> Any:
    """A named tuple of texts and integers from a file, which may hold anything."""
    for value, wanted in zip(values, record.__annotations__.values(), strict=True):
        if wanted in (int, str) and type(value) is not wanted:
            raise TypeError(f"{value!r:.40} is not of type {wanted.__name__}")
    return record(*values)


class Program:
    def __init__(self, container: Container, entry: Mapping[str, Any]) -> None:
        self._container, self.entry = container, entry
        self.name = str(entry["name"])
        self.instruction_count = int(entry["instructions"])
        self.blobs = {part: typed(Blob, *map(entry[part].get, Blob._fields)) for part in self.PARTS}

    PARTS = ("code", "sources", "identities", "costs")

    def part(self, name: str) -> Any:
        return self._container.json(self.blobs[name], f"the {name} of a program")

    @functools.cached_property
    def plain(self) -> dict[str, Any]:
        return cast(dict[str, Any], self.part("code"))

    @functools.cached_property
    def code(self) -> native.Code:
        with self._container.parsing("a program"):
            return native.Code(self.plain)

    @functools.cached_property
    def _regions(self) -> list[range]:
        return [range(min(at, at + distance), max(at + 1, at + distance)) for at, distance, _ in self.code.jumps()]

    def next_stop(self, end: int) -> int:
        """The first place from ``end`` on that is inside no loop or branch. A replay can stop only at such a place."""
        while inside := [region.stop for region in self._regions if region.start < end < region.stop]:
            end = max(inside)
        return end

    @property
    def arena(self) -> int:
        return len(self.plain["main"]["arguments"])

    @property
    def argument_count(self) -> int:
        """The derived constants come after these."""
        return self.arena - len(self.plain["constants"])

    @functools.cached_property
    def instructions(self) -> list[Instruction]:
        found = []
        for name, text, operands in self.code.instructions():
            views: tuple[list[View], list[View]] = [], []
            for binding, dtype, offset, sizes, strides, is_write in operands:
                offset_bytes = offset * STORAGE[dtype].itemsize
                views[is_write].append(View(binding, dtype, offset_bytes, tuple(sizes), tuple(strides)))
            found.append(Instruction(name, text, *views))
        if len(found) != self.instruction_count:
            self._container.refuse("is malformed: a program has another number of instructions than it says")
        return found

    @functools.cached_property
    def sources(self) -> list[Source]:
        """Empty if the source map was left out."""
        with self._container.parsing("a source map"):
            rows = [typed(Source, *map(row.get, Source._fields)) for row in self.part("sources")]
        # An ONNX node is its own layer. One with no name goes by its first output.
        return [row._replace(module_path=row.module_path or row.name) if row.is_onnx_node else row for row in rows]

    @functools.cached_property
    def is_onnx(self) -> bool:
        return any(source.is_onnx_node for source in self.sources)

    def source(self, number: int) -> Source:
        return self.sources[number] if 0 <= number < len(self.sources) else Source(f"source {number}")

    @functools.cached_property
    def origins(self) -> list[list[int]]:
        with self._container.parsing("a program"):
            given = [list(map(int, origin)) for origin in self.plain["main"]["origins"]]
        return given + [[]] * (self.instruction_count - len(given))

    @functools.cached_property
    def _tables(self) -> tuple[list[dict[str, Any]], list[Value], list[Buffer]]:
        with self._container.parsing("a program's IDs"):
            tables = self.part("identities")
            buffers = [typed(Buffer, *map(row.get, Buffer._fields)) for row in tables["buffers"]]
            ops = [{"source": int(row["source"]), "name": str(row["name"])} for row in tables["ops"]]
            return ops, [self._value(row, buffers) for row in tables["values"]], buffers

    def _value(self, row: dict[str, Any], buffers: list[Buffer]) -> Value:
        # An eager op has no buffers. Its values are its results, which are in arguments.
        instruction, view = row["instruction"] if buffers else self.last_writer_of(row["buffer"]), None
        if row["fate"] == "buffer":
            binding, start = buffers[row["buffer"]][:2] if buffers else (row["buffer"], 0)
            start += row["offset"] * STORAGE[row["dtype"]].itemsize
            sizes, strides = (tuple(map(int, row[name])) for name in ("sizes", "strides"))
            view = typed(View, binding, row["dtype"], start, sizes, strides)
            if min(binding, start, *sizes, *strides) < 0 or (
                view.size_bytes and view.end_bytes > self.size_of(binding)
            ):
                raise ValueError("a value lies outside its buffer")
        if not -1 <= instruction < self.instruction_count:
            raise ValueError("a value names a missing instruction")
        return cast(Value, typed(Value, row["source"], row["result"], row["fate"], instruction, row["constant"], view))

    def last_writer_of(self, binding: int) -> int:
        """It is the last instruction if none writes it."""
        steps = enumerate(self.instructions)
        writers = (index for index, step in steps if any(view.binding == binding for view in step.writes))
        return max(writers, default=self.instruction_count - 1)

    def size_of(self, binding: int) -> int:
        main = self.plain["main"]
        return int(main["arena_bytes"] if binding == self.arena else main["arguments"][binding]["size_bytes"])

    @property
    def ops(self) -> list[dict[str, Any]]:
        return self._tables[0]

    @property
    def values(self) -> list[Value]:
        return self._tables[1]

    @property
    def buffers(self) -> list[Buffer]:
        return self._tables[2]

    @property
    def is_eager(self) -> bool:
        return not self.buffers and bool(self.values)

    @functools.cached_property
    def computing_sources(self) -> set[int]:
        """The others are inputs, or only view their operands."""
        return {op["source"] for op in self.ops} | ({0} if self.is_eager else set())

    @functools.cached_property
    def merged(self) -> dict[int, list[int]]:
        """By instruction: the sources of the projections that are merged into it, in the order of their columns."""
        products = {op["source"] for op in self.ops if op["name"] == "matmul"}
        found = {at: sorted(products.intersection(origin)) for at, origin in enumerate(self.origins) if products}
        return {at: each for at, each in found.items() if len(each) > 1 and "matmul" in self.instructions[at].name}

    def _is_new_part(self, slot: Slot, known: list[Slot]) -> bool:
        """Whether it starts in other columns of a merged product than the known results have."""
        rows = max(math.prod(self.instructions[slot.instruction].writes[0].sizes[:-1]), 1)
        return not any(
            0 <= slot.view.offset_bytes - each.view.offset_bytes < each.view.size_bytes // rows for each in known
        )

    @functools.cached_property
    def results(self) -> list[list[Slot]]:
        """By instruction: the values that it computes, or else one view of them, or else what it writes.

        Merged projections have one each.
        """
        computed: list[list[Slot]] = [[] for _ in range(self.instruction_count)]
        viewed: dict[int, list[Slot]] = {}
        for number, value in enumerate(self.values):
            if value.view is None or value.instruction < 0:
                continue
            slot = Slot(number, value.instruction, value.view)
            if value.source in self.computing_sources:
                computed[value.instruction].append(slot)
            elif value.view.size_bytes <= value.view.end_bytes - value.view.offset_bytes:
                viewed.setdefault(value.instruction, []).append(slot)
        for index, slots in enumerate(computed):
            for slot in viewed.get(index, ()):
                if not slots or (index in self.merged and self._is_new_part(slot, slots)):
                    slots.append(slot)
            if not slots:
                slots += [Slot(-1 - index, index, view) for view in self.instructions[index].writes[:1]]
        return computed

    def slot(self, value: int) -> Slot | None:
        """None if no memory holds the value."""
        if value < 0:
            writes = self.instructions[-1 - value].writes if -1 - value < self.instruction_count else []
            return Slot(value, -1 - value, writes[0]) if writes else None
        view = self.values[value].view if value < len(self.values) else None
        return None if view is None else Slot(value, self.values[value].instruction, view)

    @functools.cached_property
    def labels(self) -> list[Label]:
        """By instruction. They are the names that an estimate gives. An eager op has its place in each command."""
        if self.is_eager:
            return [Label(op=short_op(self.name))] * self.instruction_count
        places = Places(cast(Any, types.SimpleNamespace(origins=self.origins, sources=self.sources, ops=self.ops)))
        labels = []
        for index, instruction in enumerate(self.instructions):
            place = places.of(index, instruction.engine == "matrix")
            op = short_op(place.op) or instruction.name
            if instruction.name in ("copy", "pack") and _PRODUCT.search(op):
                op = f"{instruction.name} for {op}"
            labels.append(Label(place.layer, op, *place.source))
            if not place.layer and not labels[-1].line and (named := self.named_sources(index)):
                # The last of its ops was added by a rewrite, as a quantiser's are.
                labels[-1] = Label(named[-1].module_path, op, named[-1].file, named[-1].line)
        return labels

    def named_sources(self, instruction: int, but: Collection[int] = ()) -> list[Source]:
        numbers = sorted(self.computing_sources.intersection(self.origins[instruction]))
        return [source for number in numbers if number not in but and (source := self.source(number)).module_path]

    @functools.cached_property
    def costs(self) -> Costs:
        with self._container.parsing("a program's costs"):
            return Costs.of(self.part("costs"), self.instruction_count)
