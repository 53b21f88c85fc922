#include "compiler/lower/op_table.h"

namespace npu::compiler {

const OpTable& op_table() {
  static const OpTable table;
  return table;
}

}  // namespace npu::compiler
