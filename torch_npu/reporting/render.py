"""A report as text, and as one HTML page that needs nothing else."""

import re
from collections.abc import Iterator, Sequence
from html import escape
from typing import NamedTuple

from torch_npu._source import Source
from torch_npu.reporting import entries

Sections = dict[str, Sequence[entries.Entry]]

_STYLE = """
:root { color-scheme: light dark; }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem; }
nav a { display: inline-block; margin: 0 1.5rem .5rem 0; color: inherit; }
nav b { font-size: 1.6rem; }
article { border-left: 3px solid #8888; margin: 1rem 0; padding-left: 1rem; overflow-wrap: anywhere; }
h3 { font-size: 1rem; margin: 0; }
p, pre { margin: .25rem 0; }
pre { background: #8882; padding: .3rem .6rem; white-space: pre-wrap; }
.place { opacity: .7; }
"""


class _Item(NamedTuple):
    heading: str
    details: list[str]


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _place(entry: entries.Entry) -> str:
    return str(Source(entry.filename, entry.lineno))


def _graph_details(graph: entries.Graph) -> Iterator[str]:
    for region in graph.regions:
        moved = f", moving {_count(region.transferred_bytes, 'byte')} each call" if region.transferred_bytes else ""
        yield f"Region of {_count(region.ops, 'op')} from {_place(region)}{moved}"
    for refusal in graph.refusals:
        yield f"Not compiled: {refusal.op} at {_place(refusal)}, as {refusal.reason}"


def _item(entry: entries.Entry) -> _Item:
    if isinstance(entry, entries.Graph):
        return _Item(
            f"{entry.reason.capitalize()} graph in {_count(len(entry.regions), 'region')}", [*_graph_details(entry)]
        )
    if isinstance(entry, entries.TracedFunction):
        traces = [
            f"{x.signature}: {_count(x.ops, 'op')}, from {_place(x)}, as {x.reason}" for x in entry.concrete_functions
        ]
        return _Item(f"{entry.name} has {_count(len(traces), 'concrete function')}", traces)
    if isinstance(entry, entries.Parity):
        return _Item(f"{entry.function}{entry.signature}: {entry.reason}", [])
    assert isinstance(entry, entries.Problem)
    heading, details = entry.reason, []
    if isinstance(entry, entries.Fallback):
        heading = f"{entry.op} ran on the CPU, as {entry.reason}"
        details.append(f"{_count(entry.count, 'call')} moved {_count(entry.transferred_bytes, 'byte')}")
    if isinstance(entry, entries.Recompile):
        heading = f"{entry.function} was compiled again, as this guard failed: {entry.reason}"
    if isinstance(entry, entries.CacheMiss):
        heading = f"A region was compiled {_count(entry.count, 'time')}, as {entry.reason}"
    if isinstance(entry, entries.Retrace):
        times = f" {_count(entry.count, 'time')}" * (entry.count > 1)
        heading = f"{entry.function} was traced again{times}, as {entry.reason}"
    if isinstance(entry, entries.Frozen) and entry.new is not None:
        heading = f"{entry.name} has changed, but {entry.function} still uses its old value"
    if isinstance(entry, entries.Recompile | entries.CacheMiss | entries.Retrace | entries.Frozen):
        details += [
            f"{label}: {value}" for label, value in (("Was", entry.old), ("Now", entry.new)) if value is not None
        ]
    return _Item(heading, [*details, f"What to do: {entry.advice}"])


def as_text(sections: Sections) -> str:
    lines = []
    for title, section in sections.items():
        lines.append(f"{title}: {len(section)}")
        for entry in section:
            heading, details = _item(entry)
            lines += [f"  {_place(entry)}: {heading}", *(f"      {line}" for line in [entry.source, *details] if line)]
    return "\n".join(lines)


def as_html(sections: Sections) -> str:
    links, parts = [], []
    for index, (title, section) in enumerate(sections.items()):
        noun = (
            re.sub(r"(?<=ss)es\b|s\b", "", title.lower().replace(" and ", " or "))
            if len(section) == 1
            else title.lower()
        )
        links.append(f'<a href="#section{index}"><b>{len(section)}</b> {noun}</a>')
        parts.append(f'<h2 id="section{index}">{title}</h2>' + ("" if section else "<p>None.</p>"))
        for entry in section:
            heading, details = _item(entry)
            parts.append(f'<article><h3>{escape(heading)}</h3><p class="place">{escape(_place(entry))}</p>')
            parts.append(f"<pre>{escape(entry.source)}</pre>" if entry.source else "")
            parts += [*(f"<p>{escape(detail)}</p>" for detail in details), "</article>"]
    head = '<meta charset="utf-8"><meta name="viewport" content="width=device-width"><title>NPU report</title>'
    body = f"<h1>NPU report</h1><nav>{''.join(links)}</nav>\n" + "\n".join(parts)
    return f'<!doctype html>\n<html lang="en"><head>{head}<style>{_STYLE}</style></head><body>{body}</body></html>\n'
