"""What offloading must keep that no tensor shows: the order of writes, and the ranges of sizes."""

import numpy as np
import pytest
import tvm
from tvm import relax
from tvm.relax import const, op

import torch_npu.tvm

RANDOM = np.random.RandomState(0)
SQUARE = RANDOM.randint(-2, 3, (8, 8)).astype("float32")
WEIGHT = const(RANDOM.randint(-2, 3, (8, 8)).astype("float32"))
N = tvm.tirx.Var("n", "int64")
ROWS = relax.TensorType([N, 8], "float32")


def rows(count):
    return RANDOM.randint(-2, 3, (count, 8)).astype("float32")


def parsed(text):
    return tvm.script.from_source(f"@I.ir_module\nclass Module:{text}".replace("Square", 'R.Tensor((8, 8), "float32")'))


def test_a_product_reads_its_operand_before_a_call_overwrites_it(agrees_with_tvm):
    module = parsed("""
    @T.prim_func(private=True, s_tir=True)
    def double(x: T.Buffer((8, 8), "float32")):
        for i, j in T.grid(8, 8):
            with T.sblock("x"):
                row, column = T.axis.remap("SS", [i, j])
                x[row, column] = x[row, column] * 2

    @R.function
    def main(x: Square):
        with R.dataflow():
            flipped = R.flip(x, 0)
            before = R.matmul(flipped, flipped)
            doubled = R.call_tir_inplace(Module.double, (flipped,), [0], Square)
            y = R.matmul(doubled, before)
            R.output(y)
        return y
""")
    report = torch_npu.tvm.analyze(module)
    assert (len(report.regions), report.share) == (2, 1)
    agrees_with_tvm(report, module, (SQUARE,))


def test_a_copy_that_is_written_to_stays_a_copy(agrees_with_tvm):
    tvm.register_global_func("test.raise", lambda x: x.copyfrom(x.numpy() + 1), override=True)
    module = parsed("""
    @R.function(pure=False)
    def main(x: Square):
        y = R.matmul(x, x)
        copy = R.broadcast_to(y, (8, 8))
        R.call_packed("test.raise", copy, ty_args=R.Tuple())
        return R.matmul(y, copy)
""")
    agrees_with_tvm(torch_npu.tvm.analyze(module), module, (SQUARE,))


def test_a_region_waits_for_the_cast_that_defines_its_size(agrees_with_tvm, compiled):
    module = parsed("""
    @R.function
    def main(x: Square):
        n = T.int64()
        with R.dataflow():
            y = R.matmul(x, x)
            distinct = R.match_cast(R.unique(y), R.Tensor((n,), "float32"))
            z = R.matmul(R.broadcast_to(R.sum(y, axis=[0]), (n, 8)), y)
            R.output(z)
        return z
""")
    report = torch_npu.tvm.analyze(module, dimensions={"n": (2, 64)})
    assert report.share == 1
    agrees_with_tvm(report, module, (SQUARE,))
    with pytest.raises(RuntimeError, match="'n' must be at least 2"):
        compiled(report.module)(np.zeros_like(SQUARE))


def test_a_stated_range_is_checked_even_if_no_region_sees_the_size(module_of, compiled):
    module = module_of(lambda x: op.matmul(op.flip(op.strided_slice(x, [0], [0], [4]), 0), WEIGHT), ROWS)
    offloaded = torch_npu.tvm.offload(module, dimensions={"n": (4, 16)})
    run, x = compiled(relax.transform.DeadCodeElimination()(relax.get_pipeline("zero")(offloaded))), rows(17)
    with pytest.raises(RuntimeError, match="'n' must be at least 4"):
        run(x[:2])
    with pytest.raises(RuntimeError, match="'n' must be at most 16"):
        run(x)
    np.testing.assert_array_equal(run(x[:16])[0], x[3::-1] @ WEIGHT.value.numpy())


def test_dimensions_replace_the_functions_own_bounds(module_of, compiled):
    module, x = module_of(lambda x: op.flip(op.matmul(x, WEIGHT), 0), ROWS), rows(999)
    module["main"] = module["main"].with_attr("tir_var_upper_bound", {"n": 4})
    run = compiled(torch_npu.tvm.offload(module, dimensions={"n": (1, 999)}))
    np.testing.assert_array_equal(run(x)[0], x[::-1] @ WEIGHT.value.numpy())


def test_sizes_may_be_operands_ends_of_slices_and_shapes_of_results(module_of, agrees_with_tvm):
    def body(x):
        y = relax.BlockBuilder.current().emit(op.matmul(x, WEIGHT))
        spread = op.exp(op.broadcast_to(op.tanh(op.sum(y, 0)), [N, 8]))
        slices = (op.strided_slice(y, [1], [0], [N]), op.strided_slice(WEIGHT, [0], [-1 - N], [8]))
        longer = op.flip(op.concat([y, y]), 0)
        return op.tril(y, N), op.matmul(op.flip(spread, 0), WEIGHT), op.matmul(longer, WEIGHT), *slices

    module = module_of(body, ROWS)
    report = torch_npu.tvm.analyze(module, takes_all=True)
    assert {rejection.op for rejection in report.rejections} == {"flip"}
    agrees_with_tvm(report, module, (rows(1),), (rows(5),), (rows(40_000),))


@pytest.mark.parametrize(
    ("dtype", "use", "values"),
    [("int64", op.tril, (2, 0, -2)), ("float32", lambda y, least: op.clip(y, least, 9.0), (-0.5,))],
)
def test_a_parameter_that_is_a_number_may_have_any_value(dtype, use, values, module_of):
    module = module_of(lambda x, number: use(op.matmul(x, WEIGHT), number), SQUARE, tvm.ir.PrimType(dtype))
    report, x = torch_npu.tvm.analyze(module), tvm.runtime.tensor(SQUARE)
    assert ["the parameter number" in rejection.reason for rejection in report.rejections] == [True]
    ours, theirs = (relax.VirtualMachine(tvm.compile(m, "llvm"), tvm.cpu())["main"] for m in (report.module, module))
    for value in values:
        np.testing.assert_array_equal(ours(x, value).numpy(), theirs(x, value).numpy())
