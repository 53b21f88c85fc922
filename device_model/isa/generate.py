"""Expands isa.toml into C++ (instruction structs, field lists, validators) and the reference page."""

import argparse
import re
import tomllib
from pathlib import Path
from typing import Any

Row = dict[str, Any]
HERE = Path(__file__).parent
BANNER = "// Generated from device_model/isa/isa.toml.\n"
OPERAND_TYPES = {
    "read": "Operand",
    "write": "Operand",
    "read?": "std::optional<Operand>",
    "reads": "std::vector<Operand>",
    "writes": "std::vector<Operand>",
}
OTHER_TYPES = {"program": "VectorProgram", "window": "Window", "int": "int64_t", "float": "float"}


def camel(name: str) -> str:
    return name.title().replace("_", "")


def dtype_set(names: str) -> str:
    return "kAnyDType" if names == "any" else " | ".join(f"bit(DType::k{camel(n)})" for n in names.split())


def enum(name: str, members: list[str]) -> str:
    return f"""
enum class {name} : uint8_t {{ {", ".join("k" + camel(m) for m in members)} }};
template <>
inline constexpr std::array kNames<{name}>{{{", ".join(f'"{m}"' for m in members)}}};
"""


def enums_header(table: Row) -> str:
    ops = table["vector_ops"]
    infos = ",\n".join(f"    VectorOpInfo{{VectorForm::k{camel(form)}, {dtype_set(t)}}}" for _, form, t, _ in ops)
    return f"""{BANNER}#pragma once
#include <array>
#include <cstdint>
namespace npu {{
inline constexpr int kIsaVersion = {table["version"]};
template <class Enum>
inline constexpr auto kNames = 0;
{enum("DType", [name for name, _ in table["dtypes"]])}
inline constexpr std::array kDTypeBytes{{{", ".join(str(size) for _, size in table["dtypes"])}}};
inline constexpr uint32_t kAnyDType = ~0U;
constexpr uint32_t bit(DType dtype) {{ return 1U << static_cast<int>(dtype); }}
{enum("VectorOp", [op[0] for op in ops])}{enum("VectorForm", list(dict.fromkeys(op[1] for op in ops)))}
struct VectorOpInfo {{
  VectorForm form;
  uint32_t dtypes;
}};
inline constexpr std::array kVectorOps{{
{infos}}};
{"".join(enum(name, members) for name, members in table["enums"].items())}
}}  // namespace npu
"""


def struct(instruction: Row, for_compiler: bool) -> str:
    members, visits = "", ""
    for field in instruction["fields"]:
        name, kind = field["name"], field["type"]
        spelled = "Size" if for_compiler and field.get("is_size") else (OPERAND_TYPES | OTHER_TYPES).get(kind, kind)
        members += f"  {spelled} {name}{{}};\n"
        visits += f'    visit("{name}", self.{name}, Access::k{"Write" if kind.startswith("write") else "Read"});\n'
    if not for_compiler:
        members += (
            f"\n  void validate() const;\n  bool operator==(const {camel(instruction['name'])}&) const = default;"
        )
    return f"""
struct {camel(instruction["name"])} {{
  static constexpr const char* kName = "{instruction["name"]}";
{members}
  template <class Self, class Visit>
  static void fields(Self& self, Visit&& visit) {{
{visits}  }}
}};
"""


def instructions_header(table: Row, for_compiler: bool = False) -> str:
    """The compiler has structs of its own, whose sizes may be expressions."""
    space, folder = ("npu::compiler::sized", "compiler/ir") if for_compiler else ("npu::isa", "device_model/isa")
    shared = "using isa::Access, isa::VectorProgram, isa::Window;" * for_compiler
    return f"""{BANNER}#pragma once
#include <optional>
#include <variant>
#include "{folder}/operand.h"
#include "device_model/isa/vector_program.h"
namespace {space} {{{shared}
{"".join(struct(instruction, for_compiler) for instruction in table["instructions"])}
using Instruction = std::variant<{", ".join(camel(i["name"]) for i in table["instructions"])}>;
}}  // namespace {space}
"""


def validator(instruction: Row) -> str:
    lines = ["FieldChecker check(kName);"]
    for field in instruction["fields"]:
        name, kind = field["name"], field["type"]
        if kind in OPERAND_TYPES:
            lines.append(f'check.operand("{name}", {name}, {dtype_set(field["dtypes"])}, "{field["shape"]}");')
        elif kind == "program":
            product = f"DType::k{camel(field.get('product', 'f32'))}" if name == "epilogue" else "std::nullopt"
            lines.append(f"check.program({name}, inputs, outputs, {product});")
        elif kind == "window":
            lines.append(f"check.window({name});")
        elif kind == "int":
            lines.append(f'check.range("{name}", {name}, {field["range"][0]}, {field["range"][1]});')
    for rule in instruction["require"]:
        condition = re.sub(r"\b([A-Z])\b", r"check.size('\1')", rule)
        lines.append(f'check.require({condition}, "{rule}");')
    body = "".join(f"  {line}\n" for line in lines)
    return f"\nvoid {camel(instruction['name'])}::validate() const {{\n{body}}}\n"


def validators_source(table: Row) -> str:
    return f"""{BANNER}#include "device_model/isa/field_checker.h"
#include "device_model/isa/instructions.gen.h"
namespace npu::isa {{
{"".join(map(validator, table["instructions"]))}
}}  // namespace npu::isa
"""


def page(table: Row) -> str:
    lines = [(HERE / "reference_preamble.md").read_text(), f"This is version {table['version']}.\n"]
    for opcode, instruction in enumerate(table["instructions"]):
        lines += [f"## {instruction['name']}\n", f"Opcode {opcode}, {instruction['engine']} engine.\n"]
        lines += [instruction["doc"] + "\n", "| Field | Kind | Values | Shape |", "|---|---|---|---|"]
        for field in instruction["fields"]:
            choices = " ".join(table["enums"].get(field["type"], [])) or " to ".join(map(str, field.get("range", [])))
            shape = f"`{field['shape']}`" if "shape" in field else ""
            lines.append(f"| `{field['name']}` | {field['type']} | {field.get('dtypes', choices)} | {shape} |")
        lines += ["\nIt is valid if:\n", *(f"- `{rule}`" for rule in instruction["require"]), ""]
    lines += ["## Vector ops\n", "| Code | Op | Form | Types | Meaning |", "|---|---|---|---|---|"]
    lines += [f"| {code} | `{op[0]}` | {' | '.join(op[1:])} |" for code, op in enumerate(table["vector_ops"])]
    return "\n".join(lines) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sources", type=Path, help="the folder for the C++ files")
    parser.add_argument("--compiler-header", type=Path, help="the file for the compiler's instruction structs")
    parser.add_argument("--page", type=Path, help="the reference page")
    parser.add_argument("--check-page", type=Path, help="fail if this reference page is out of date")
    args = parser.parse_args()
    table = tomllib.loads((HERE / "isa.toml").read_text())
    if args.sources:
        args.sources.mkdir(parents=True, exist_ok=True)
        (args.sources / "enums.gen.h").write_text(enums_header(table))
        (args.sources / "instructions.gen.h").write_text(instructions_header(table))
        (args.sources / "validators.gen.cpp").write_text(validators_source(table))
    if args.compiler_header:
        args.compiler_header.parent.mkdir(parents=True, exist_ok=True)
        args.compiler_header.write_text(instructions_header(table, for_compiler=True))
    if args.page:
        args.page.write_text(page(table))
    if args.check_page and args.check_page.read_text() != page(table):
        raise SystemExit(f"{args.check_page} is out of date: run the command at its top")


if __name__ == "__main__":
    main()
