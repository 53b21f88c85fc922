"""Expands bus.toml into the C++ model's constants, the firmware's header, the RTL's package and the reference page."""

import argparse
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Table = dict[str, Any]

TABLE = Path(__file__).with_name("bus.toml")
NOTICE = "Generated from device_model/abi/bus.toml."
SCALARS = {"u8": "uint8_t", "u16": "uint16_t", "u32": "uint32_t", "i16": "int16_t", "f32": "float"}


def camel(name: str) -> str:
    return name.title().replace("_", "")


def element_of(kind: str) -> tuple[str, str]:
    """A field's type, and its brackets if it is an array."""
    element, bracket, rest = kind.partition("[")
    return element, bracket + rest


def bytes_of(table: Table, kind: str) -> int:
    element, brackets = element_of(kind)
    count = int(brackets[1:-1] or 1)
    if element in SCALARS:
        return count * int(element[1:]) // 8
    (record,) = (record for record in table["records"] if record["name"] == element)
    return count * sum(bytes_of(table, field[1]) for field in record["fields"])


def constants(group: Table) -> Iterator[tuple[str, int]]:
    for name, value, _, *register in group["rows"]:
        yield f"{group['prefix']}_{name}".lstrip("_"), value
        if register and register[1]:
            yield f"reset_{name}", register[1]


def check(table: Table) -> None:
    for group in table["groups"]:
        if len({row[1] for row in group["rows"]}) != len(group["rows"]):
            raise SystemExit(f"{TABLE}: two rows of {group['title']!r} have one value")
    for record in table["records"]:
        if bytes_of(table, record["name"]) % 8:
            raise SystemExit(f"{TABLE}: {record['name']} is not a whole number of words")


def cpp_enum(group: Table, base: str) -> list[str]:
    rows = [f"  k{camel(name)} = {value},  // {doc}" for name, value, doc in group["rows"]]
    return [f"enum class {group['enum']}{base} {{", *rows, "};"]


def cpp_faults(table: Table) -> list[str]:
    (faults,) = (group for group in table["groups"] if group["prefix"] == "fault")
    return [f"// {NOTICE}", "#pragma once", "namespace npu {", *cpp_enum(faults, ""), "}"]


def cpp_header(table: Table) -> list[str]:
    lines = [f"// {NOTICE}", "#pragma once", "#include <cstdint>", "namespace npu {", "namespace bus {"]
    for group in table["groups"]:
        if "enum" not in group:
            lines += [f"inline constexpr uint32_t k{camel(name)} = {value:#x};" for name, value in constants(group)]
    lines.append("}")
    for group in table["groups"]:
        if "enum" in group and group["prefix"] != "fault":
            lines += cpp_enum(group, " : uint8_t")
    for record in table["records"]:
        lines.append(f"struct {camel(record['name'])} {{")
        for name, kind, doc, *own in record["fields"]:
            element, brackets = element_of(kind)
            declared, default = own or (SCALARS.get(element, camel(element)), "")
            lines.append(f"  {declared} {name}{brackets}{{{default}}};  // {doc}")
        lines += ["};", f"static_assert(sizeof({camel(record['name'])}) == {bytes_of(table, record['name'])});"]
    return [*lines, "}"]


def c_header(table: Table) -> list[str]:
    lines = [f"// {NOTICE}", "#pragma once", "#include <stdint.h>"]
    for group in table["groups"]:
        lines += [f"#define NPU_{name.upper()} {value:#x}u" for name, value in constants(group)]
    for record in table["records"]:
        lines.append(f"struct npu_{record['name']} {{")
        for name, kind, *_ in record["fields"]:
            element, brackets = element_of(kind)
            lines.append(f"  {SCALARS.get(element, f'struct npu_{element}')} {name}{brackets};")
        lines.append("};")
    return lines


def package(table: Table) -> list[str]:
    """A packed struct starts with its highest bits. A record inside a record is a plain vector, which Yosys takes."""
    lines = [f"// {NOTICE}", "// verilator lint_off UNUSEDPARAM", "package npu_pkg;"]
    for group in table["groups"]:
        lines += [f"  localparam logic [31:0] {name.upper()} = 32'h{value:x};" for name, value in constants(group)]
    for record in table["records"]:
        lines.append(f"  localparam int {record['name'].upper()}_BITS = {8 * bytes_of(table, record['name'])};")
        lines.append("  typedef struct packed {")
        lines += [f"    logic [{8 * bytes_of(table, kind) - 1}:0] {name};" for name, kind, *_ in record["fields"][::-1]]
        lines.append(f"  }} {record['name']}_t;")
    return [*lines, "endpackage", "// verilator lint_on UNUSEDPARAM"]


def section(part: Table, header: list[str], rows: list[list[str]]) -> list[str]:
    lines = ["", f"## {part['title']}", "", *([part["doc"], ""] if "doc" in part else [])]
    return lines + ["| " + " | ".join(row) + " |" for row in [header, ["---"] * len(header), *rows]]


def page(table: Table) -> list[str]:
    def number(value: int) -> str:
        return str(value) if value < 10 else f"0x{value:X}"

    lines = [
        "# The bus",
        "",
        "<!-- Written by: python device_model/abi/generate.py --page docs/reference/bus.md -->",
        "",
        "These are the numbers and layouts that the device model, the RTL and the firmware share. All come from",
        "`device_model/abi/bus.toml`. [The queue ABI](queue-abi.md) gives the rules for using them.",
    ]
    for group in table["groups"]:
        rows = [
            [f"`{name}`", number(value), *([register[0], number(register[1])] if register else []), doc]
            for name, value, doc, *register in group["rows"]
        ]
        lines += section(group, ["Name", "Value", *(["Access", "Reset"] if len(rows[0]) > 3 else []), "Meaning"], rows)
    for record in table["records"]:
        rows, offset = [], 0
        for name, kind, doc, *_ in record["fields"]:
            rows.append([str(offset), f"`{name}`", f"`{kind}`", doc])
            offset += bytes_of(table, kind)
        lines += section(record, ["Byte", "Field", "Type", "Meaning"], rows)
    return lines


SOURCES = {
    "device_model/isa/faults.gen.h": cpp_faults,
    "device_model/abi/bus.gen.h": cpp_header,
    "hardware/npu_bus.h": c_header,
    "hardware/npu_pkg.sv": package,
}


def write_if_changed(path: Path, lines: list[str]) -> None:
    if not path.exists() or path.read_text(encoding="utf-8").splitlines() != lines:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("\n".join(lines) + "\n", encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sources", type=Path, help="the folder for the C++, C and SystemVerilog files")
    parser.add_argument("--page", type=Path, help="the reference page")
    parser.add_argument("--check-page", type=Path, help="fail if this reference page is out of date")
    args = parser.parse_args()
    table = tomllib.loads(TABLE.read_text(encoding="utf-8"))
    check(table)
    for name, expand in SOURCES.items() if args.sources else ():
        write_if_changed(args.sources / name, expand(table))
    if args.page:
        write_if_changed(args.page, page(table))
    if args.check_page and args.check_page.read_text(encoding="utf-8").splitlines() != page(table):
        raise SystemExit(f"{args.check_page} is out of date: run the command at its top")


if __name__ == "__main__":
    main()
