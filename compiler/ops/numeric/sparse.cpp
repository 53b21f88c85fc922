// The one product that sparse tensors are multiplied with.
#include "compiler/ops/axes.h"
#include "compiler/ops/families.h"
#include "compiler/ops/formulas.h"

namespace npu::compiler {
namespace {

// (starts, columns, values, dense), where the first three are a matrix in compressed rows.
Value compressed_product(const Call& call) {
  const Value starts = index_operand(call.tensor(0));
  const Value columns = index_operand(call.tensor(1));
  const Value values = require_float(call.tensor(2));
  const Value dense = call.tensor(3);
  require_same_type(values, dense);
  NPU_CHECK(starts.rank() == 1 && starts.size(0) > 0 && values.rank() == 1 && columns.shape() == values.shape() &&
                dense.rank() == 2,
            "expected the rows, columns and values of one sparse matrix, and a dense one, but got the shapes ",
            to_string(starts.shape()), ", ", to_string(columns.shape()), ", ", to_string(values.shape()), " and ",
            to_string(dense.shape()));
  const Shape shape{starts.size(0) - 1, dense.size(1)};
  if (element_count(shape) == 0 || values.count() == 0 || dense.count() == 0)
    return zeros(call.graph, dense.dtype(), shape);
  const Value product = emit(call.graph, op::SparseMatmul{}, compute_type(dense.dtype()), shape,
                             {starts, columns, widen(values), widen(dense)});
  return convert(product, dense.dtype());
}

}  // namespace

void add_sparse_ops(OpTable& table) { define(table, {"npu::sparse_matmul"}, OpKind::kContiguous, compressed_product); }

}  // namespace npu::compiler
