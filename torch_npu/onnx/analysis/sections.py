"""A report in words and tables, for the text and the page to lay out. Any string may come from the file."""

import collections
import json
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from torch_npu._sizes.bounds import span
from torch_npu._text.units import with_unit
from torch_npu.onnx.analysis.contents import Json
from torch_npu.onnx.analysis.regions import total

_UNKNOWN = "unknown"
_SCHEMES = {"qdq": "QDQ", "integer_operators": "integer operators", "dynamic": "dynamic", "weight_only": "weights only"}
PLACES = {"npu": "NPU", "folded": "folded", "host": "host"}


class Table(NamedTuple):
    title: str
    header: Sequence[str]  # A column of numbers starts with ">".
    rows: Sequence[Sequence[str]]
    is_detail: bool = False  # It is shown only when it is asked for.


class Section(NamedTuple):
    title: str
    lines: Sequence[str]
    tables: Sequence[Table] = ()


def _count(number: int | None, noun: str = "") -> str:
    return _UNKNOWN if number is None else f"{number:,} {noun}{'s' * (number != 1 and bool(noun))}".strip()


def _real(value: float | str | None, unit: str = "") -> str:
    if value is None or isinstance(value, str):
        return value or _UNKNOWN
    return with_unit(value, unit) if unit else f"{value:.3g}"


def _type(value: Json) -> str:
    if value.get("kind", "tensor") != "tensor":
        return value["kind"] or _UNKNOWN
    sizes = ", ".join("?" if size is None else str(size) for size in value["shape"] or ())
    return f"{value['dtype'] or '?'} " + ("of unknown shape" if value["shape"] is None else f"[{sizes}]")


def _tally(counts: Iterable[tuple[str, int]], limit: int = 5) -> str:
    parts = [f"{name} {count:,}" for name, count in counts]
    return ", ".join(parts[:limit] + ["..."] * (len(parts) > limit))


def _summary(report: Json) -> Section:
    nodes = report["nodes"]
    places = collections.Counter(node["placement"] for node in nodes)
    lines = [
        f"{_count(len(nodes), 'node')}: {places['npu']:,} on the NPU, {places['folded']:,} folded while compiling, "
        f"and {places['host']:,} on the host.",
        "It compiles whole, to one .npu file."
        if report["compiles_whole"]
        else f"It does not compile whole. The first obstacle: {report['first_obstacle']}",
        f"Under ONNX Runtime it has {_count(len(report['regions']), 'region')} on the NPU, "
        f"and {_count(len(report['islands']), 'island')} on the host.",
    ]
    if untyped := sum(node["is_supported"] is None for node in nodes):
        lines.append(f"Whether the target can run {_count(untyped, 'node')} is unknown, for want of types and ranks.")
    on_npu, on_host = (total(x["multiply_adds"] for x in nodes if x["placement"] == y) for y in ("npu", "host"))
    share = f" ({on_npu / (on_npu + on_host):.1%})" if on_npu and on_host is not None else ""
    lines.append(f"Multiply-adds: {_count(on_npu)} on the NPU{share}, {_count(on_host)} on the host.")
    lines += [f"Problem: {problem}" for problem in report["problems"] if problem != report["first_obstacle"]]
    return Section(f"{report['model']['file']} on the target {report['target']}", lines)


def _model(model: Json) -> Section:
    opsets = ", ".join(f"{domain or 'ai.onnx'} {version}" for domain, version in model["opsets"].items())
    producer = " ".join(filter(None, (model["producer"] or "an unknown producer", model["producer_version"])))
    files = [(model["file"], model), *((each["location"], each) for each in model["external_data"])]
    rows = [[name, _count(each["size_bytes"]), each["sha256"]] for name, each in files]
    metadata = Table("Metadata", ["Key", "Value"], list(model["metadata"].items()), is_detail=True)
    lines = [f"IR version {model['ir_version']}, opsets {opsets}, made by {producer}."]
    return Section("Model", lines, [Table("Files", ["File", ">Bytes", "SHA-256"], rows), metadata])


def _signature(signature: Json) -> Section:
    values = [[side[:-1], each["name"], _type(each)] for side in ("inputs", "outputs") for each in signature[side]]
    lines = [
        f"{each['name']} has no upper bound, so sizes that depend on it are unknown. Nodes were tried at "
        f"{each['analysed_at']}. Bound it with --dim."
        if each["is_assumed"]
        else f"{each['name']} is {span(each['least'], each['most'])}. Sizes are those at {each['analysed_at']}."
        for each in signature["dimensions"]
    ]
    return Section("Signature", lines, [Table("Inputs and outputs", ["Role", "Name", "Type"], values)])


def _contents(contents: Json) -> Section:
    kinds = {"initializers": "initializer", "sparse_tensors": "sparse tensor", "functions": "function"}
    counts = ", ".join(_count(len(contents[key]), noun) for key, noun in (kinds | {"subgraphs": "subgraph"}).items())
    operators = [
        [x["op"], x["domain"] or "ai.onnx", _count(x["count"]), ", ".join(x["attributes"])]
        for x in contents["operators"]
    ]
    weights = sorted(contents["initializers"], key=lambda each: -each["size_bytes"])
    sparse = [
        [x["name"], _type(x), _count(x["value_count"]), _count(x["size_bytes"])] for x in contents["sparse_tensors"]
    ]
    functions = [[x["name"], x["domain"], _count(x["node_count"]), _count(x["calls"])] for x in contents["functions"]]
    tables = [
        Table("Operators", ["Operator", "Domain", ">Count", "Attributes"], operators),
        Table(
            "Initializers",
            ["Initializer", "Type", ">Bytes"],
            [[x["name"], _type(x), _count(x["size_bytes"])] for x in weights],
            True,
        ),
        Table("Sparse tensors", ["Sparse tensor", "Type", ">Values", ">Bytes"], sparse),
        Table("Functions", ["Function", "Domain", ">Nodes", ">Calls"], functions),
        Table(
            "Subgraphs", ["Subgraph", ">Nodes"], [[x["graph"], _count(x["node_count"])] for x in contents["subgraphs"]]
        ),
    ]
    return Section("Contents", [f"{_count(contents['node_count'], 'node')}, {counts}."], tables)


def _node_row(node: Json) -> list[str]:
    group = next((f" {key} {node[key]}" for key in ("region", "island") if node[key] is not None), "")
    notes = [
        node["reason"],
        node["idiom"] and f"part of {node['idiom']}",
        node["expanded_from"] and f"from {node['expanded_from']}",
    ]
    settings = ", ".join(f"{key}={json.dumps(x)}" for key, x in node["attributes"].items() if not isinstance(x, dict))
    place = PLACES[node["placement"]] + "," * bool(group) + group
    return [
        str(node["id"]),
        node["name"],
        node["op"],
        place,
        "; ".join(map(_type, node["outputs"])),
        settings,
        "; ".join(filter(None, notes)),
    ]


def _placement(report: Json, lists_nodes: bool) -> Section:
    nodes = report["nodes"]
    causes: dict[tuple[bool, str, str], list[str]] = collections.defaultdict(list)
    for node in nodes:
        if node["reason"]:
            causes[node["is_supported"] is not False, node["op"], node["reason"]].append(node["name"])
    ordered = sorted(causes.items(), key=lambda item: (item[0][0], -len(item[1])))
    refused, left = (
        [
            [op, _count(len(names)), names[0], reason]
            for (is_supported, op, reason), names in ordered
            if is_supported == x
        ]
        for x in (False, True)
    )

    def group(each: Json) -> list[str]:
        return [
            str(each["id"]),
            _count(each["node_count"]),
            _count(each["multiply_adds"]),
            nodes[each["first_node"]]["name"],
        ]

    def cost(each: Json) -> list[str]:
        return [_count(each["size_bytes"]), _real(each["modelled_seconds"], "s"), _real(each["modelled_joules"], "J")]

    crossings = [
        [str(region["id"]), "in" if each["direction"] == "to_npu" else "out", each["name"], _type(each), *cost(each)]
        for region in report["regions"]
        for each in region["boundary"]["tensors"]
    ]
    about, costs = [">Nodes", ">Multiply-adds", "First node"], [">Bytes crossing", ">Modelled time", ">Modelled energy"]
    idioms = collections.Counter(node["idiom"] for node in nodes if node["idiom"])
    lines = ["A region's time and energy are those of its boundary: its launch, and its tensors on the host link."]
    lines += [f"Nodes that are pieces of one op: {_tally(idioms.most_common(), len(idioms))}."] * bool(idioms)
    tables = [
        Table("Nodes that the target cannot run", ["Refused", ">Nodes", "First node", "Reason"], refused),
        Table("Nodes that are cheaper on the host", ["Left to the host", ">Nodes", "First node", "Reason"], left),
        Table("Regions", [">Region", *about, *costs], [[*group(x), *cost(x["boundary"])] for x in report["regions"]]),
        Table(
            "Islands",
            [">Island", *about, "Operators"],
            [[*group(x), _tally(x["operators"].items())] for x in report["islands"]],
        ),
        Table("Tensors at boundaries", [">Region", "Way", "Tensor", "Type", *costs], crossings, True),
        Table(
            "Nodes",
            [">Id", "Node", "Operator", "Place", "Results", "Attributes", "Notes"],
            [*map(_node_row, nodes * lists_nodes)],
            True,
        ),
    ]
    return Section("Placement", lines, tables)


def _range(parameter: Json | None, absent: str) -> str:
    if parameter is None or parameter["least"] is None:
        return absent if parameter is None else _UNKNOWN if parameter["is_constant"] else "at run time"
    return " to ".join(dict.fromkeys(map(_real, (parameter["least"], parameter["most"]))))


def _granularity(tensor: Json) -> str:
    along = f" along axis {tensor['axis']}" * (tensor["axis"] is not None)
    names = {"tensor": "per tensor", "axis": f"per slice{along}", "block": f"blocks of {tensor['block_size']}{along}"}
    return names.get(tensor["granularity"], _UNKNOWN)


def _quantization(found: Json) -> Section:
    if not found["schemes"]:
        return Section("Quantisation", ["It is not quantised."])
    described = [
        (x, ["constant" if x["is_constant"] else "activation", x["dtype"] or _UNKNOWN, _granularity(x)])
        for x in found["tensors"]
    ]
    kinds = collections.Counter(tuple(kind) for _, kind in described)
    rows = [
        [x["name"], *kind, _range(x["scale"], _UNKNOWN), _range(x["zero_point"], "default")] for x, kind in described
    ]
    tables = [
        Table(
            "Kinds of codes",
            ["Kind", "Codes", "Granularity", ">Tensors"],
            [[*x, _count(n)] for x, n in kinds.most_common()],
        ),
        Table("Quantised tensors", ["Tensor", "Kind", "Codes", "Granularity", "Scale", "Zero point"], rows, True),
    ]
    schemes = ", ".join(f"{_SCHEMES[scheme]} ({_count(count, 'node')})" for scheme, count in found["schemes"].items())
    return Section("Quantisation", [f"It uses {schemes}."], tables)


def _memory(memory: Json) -> Section:
    def peak(key: str) -> str:
        least = memory[f"{key}_at_least"]
        return _count(memory[key], "byte") + f" (at least {_count(least, 'byte')})" * (
            memory[key] is None and least > 0
        )

    lines = [
        f"Constants: {_count(memory['constant_bytes'], 'byte')}.",
        f"Peak of live values, with nothing fused: {peak('peak_live_bytes')}.",
        f"The NPU's arena, compiled whole: {_count(memory['npu_arena_bytes'], 'byte')}.",
        f"Left on the host: {_count(memory['host_constant_bytes'], 'byte')} of constants. "
        f"Peak of its live values: {peak('host_peak_live_bytes')}.",
        f"Sites of dynamic allocation: {len(memory['dynamic_allocations']):,}.",
    ]
    sites = [[each["node"], each["op"], each["reason"]] for each in memory["dynamic_allocations"]]
    return Section("Memory", lines, [Table("Sites of dynamic allocation", ["Allocates", "Operator", "Why"], sites)])


def _outcome(output: Json) -> str:
    if output["mismatches"] is None:
        return f"is {output['actual_dtype']} {output['actual_shape']}"
    return "agrees" if output["passed"] else f"{_count(output['mismatches'], 'element')} off"


def check_section(check: Json) -> Section:
    route = "a compiled file" if check["route"] == "file" else "the provider"
    verdict = (
        f"It could not be compared: {check['error']}"
        if check["error"]
        else "They agree."
        if check["passed"]
        else "They DIFFER."
    )
    lines = [f"The NPU, through {route}, against {check['reference']}.", verdict]
    lines += ["The model draws random numbers, which differ between runs."] * check["draws_random_numbers"]
    figures = ("max_error", "relative_error", "rtol", "atol")
    outputs = [[x["name"], _type(x), *(_real(x[key]) for key in figures), _outcome(x)] for x in check["outputs"]]
    digests = [
        [side[:-1], x["name"], _type(x), x["sha256"][:16]] for side in ("inputs", "outputs") for x in check[side]
    ]
    tables = [
        Table("Errors", ["Output", "Type", ">Largest error", ">Relative error", ">rtol", ">atol", "Result"], outputs),
        Table("Reference vectors", ["Vector", "Name", "Type", "SHA-256"], digests),
    ]
    return Section("Check", lines, tables)


def of_report(report: Json, lists_nodes: bool = True) -> list[Section]:
    return [
        _summary(report),
        _signature(report["signature"]),
        _placement(report, lists_nodes),
        _quantization(report["quantization"]),
        _memory(report["memory"]),
        _model(report["model"]),
        _contents(report["contents"]),
        *([check_section(report["check"])] if report["check"] else []),
    ]
