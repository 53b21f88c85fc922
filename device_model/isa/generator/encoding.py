"""What an instruction is: the enums, the structs whose field lists drive the codec, and the validators."""

import re

from .table import BANNER, HEADER, OPERAND_TYPES, Row, camel, dtype_set, member_type, product_type


def enum(name: str, members: list[str]) -> str:
    return f"""
enum class {name} : uint8_t {{ {", ".join("k" + camel(m) for m in members)} }};
template <>
inline constexpr std::array kNames<{name}>{{{", ".join(f'"{m}"' for m in members)}}};
"""


def enums_header(table: Row) -> str:
    ops = table["vector_ops"]
    infos = ",\n".join(f"    VectorOpInfo{{VectorForm::k{camel(op['form'])}, {dtype_set(op['dtypes'])}}}" for op in ops)
    return f"""{HEADER}#include <array>
#include <cstdint>
namespace npu {{
inline constexpr int kIsaVersion = {table["version"]};
template <class Enum>
inline constexpr auto kNames = 0;
{enum("DType", [name for name, _, _ in table["dtypes"]])}
inline constexpr std::array kDTypeBytes{{{", ".join(str(size) for _, size, _ in table["dtypes"])}}};
inline constexpr uint32_t kAnyDType = ~0U;
constexpr uint32_t bit(DType dtype) {{ return 1U << static_cast<int>(dtype); }}
{enum("VectorOp", [op["name"] for op in ops])}{enum("VectorForm", list(dict.fromkeys(op["form"] for op in ops)))}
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
        members += f"  {member_type(field, for_compiler)} {name}{{}};\n"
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
    return f"""{HEADER}#include <optional>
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
            lines.append(f"check.program({name}, inputs, outputs, {product_type(field)});")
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
    return f"""{BANNER}#include "device_model/isa/block_formats.h"
#include "device_model/isa/field_checker.h"
#include "device_model/isa/instructions.gen.h"
namespace npu::isa {{
{"".join(map(validator, table["instructions"]))}
}}  // namespace npu::isa
"""
