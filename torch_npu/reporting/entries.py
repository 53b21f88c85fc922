"""The entries of a report. Their fields are those of its JSON form, so they may only be added to."""

import linecache
from dataclasses import dataclass, field


@dataclass
class Entry:
    """Something that happened at a line of the user's program. ``lineno`` is 0 if the line is not known."""

    reason: str
    filename: str
    lineno: int
    source: str = field(init=False)

    def __post_init__(self) -> None:
        self.source = linecache.getline(self.filename, self.lineno).strip()


@dataclass(kw_only=True)
class Region(Entry):
    """A run of ops that is one submission. It has no reason."""

    ops: int
    transferred_bytes: int  # For each call, if the graph is on CPU tensors.


@dataclass(kw_only=True)
class Refusal(Entry):
    """An op of a graph that runs by itself, between the regions."""

    op: str


@dataclass(kw_only=True)
class Graph(Entry):
    """Its reason is "inference", "forward" or "backward"."""

    regions: list[Region]
    refusals: list[Refusal]


@dataclass(kw_only=True)
class Problem(Entry):
    """Repeats of one problem are one entry."""

    advice: str
    count: int = 1


@dataclass(kw_only=True)
class GraphBreak(Problem):
    pass


@dataclass(kw_only=True)
class Recompile(Problem):
    """Its reason is the guard that failed. The values are None if the guard does not show them."""

    function: str
    after_break: bool  # Whether it is of the rest of the function, after a graph break.
    old: str | None
    new: str | None


@dataclass(kw_only=True)
class Fallback(Problem):
    op: str
    transferred_bytes: int  # By all of the calls.


@dataclass(kw_only=True)
class CacheMiss(Problem):
    """A region was compiled though the cache had it, but for these parts of the key."""

    parts: list[str]
    # If guards failed: the inputs that differ from those of the region's last compilation, then and now.
    old: str | None
    new: str | None


@dataclass(kw_only=True)
class Trace(Entry):
    """One concrete function of a ``tf.function``, at the call that made it. Its reason is why it was made."""

    signature: str
    ops: int


@dataclass(kw_only=True)
class TracedFunction(Entry):
    """A ``tf.function``, at its definition. It has no reason."""

    name: str
    concrete_functions: list[Trace]


@dataclass(kw_only=True)
class Retrace(Problem):
    """At the call. ``argument`` is None if the cause is no argument, and then so are the values."""

    function: str
    cause: str
    argument: str | None
    old: str | None
    new: str | None


@dataclass(kw_only=True)
class Frozen(Problem):
    """Python that only tracing runs. ``old`` is a value as it was traced, and ``new`` as a later call found it."""

    function: str
    kind: str  # "value" or "side effect".
    name: str
    old: str | None = None
    new: str | None = None


@dataclass(kw_only=True)
class Parity(Entry):
    """A call, as a graph and eagerly. ``agrees`` is None if they were not compared."""

    function: str
    signature: str
    agrees: bool | None
