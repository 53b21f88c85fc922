"""Whole modules: models, symbolic sizes, the exported library, and bad input."""

import concurrent.futures
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers as hf
import tvm
from tvm import relax
from tvm.relax import const, op
from tvm.relax.frontend.torch import from_exported_program

import torch_npu.tvm
from torch_npu.tvm.graph import linking

RANDOM = np.random.RandomState(0)
WEIGHT = RANDOM.randn(8, 8).astype("float32")


def floats(*shape):
    return RANDOM.randn(*shape).astype("float32")


def sizes(names):
    return [tvm.tirx.Var(name, "int64") for name in names]


class First(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model.eval()

    def forward(self, *inputs):
        return self.model(*inputs)[0]


def check_model(model, report, compiled, cases):
    assert (len(report.regions), report.share, report.rejections) == (1, 1, [])
    run = compiled(report.module)
    for inputs in cases:
        with torch.no_grad():
            torch.testing.assert_close(torch.from_numpy(run(*inputs)[0]), model(*inputs), rtol=1e-4, atol=1e-4)


def test_a_resnet_is_one_region_and_agrees_with_pytorch(compiled):
    model = First(
        hf.ResNetForImageClassification(hf.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32], depths=[1, 2]))
    )
    for name, buffer in model.named_buffers():
        if "running" in name:
            buffer.uniform_(0.5, 1.5)
    x = torch.randn(2, 3, 32, 32)
    report = torch_npu.tvm.analyze(from_exported_program(torch.export.export(model, (x,))))
    assert report.regions[0].composites.count("npu.convolution") == 12
    check_model(model, report, compiled, [(x,)])


def test_a_bert_of_any_batch_and_length_is_one_region_and_agrees_with_pytorch(compiled):
    config = hf.BertConfig(
        vocab_size=99, hidden_size=32, num_hidden_layers=2, num_attention_heads=2, intermediate_size=48
    )
    model = First(hf.BertModel(config))
    shapes = [(2, 7), (1, 1), (1, 128), (8, 33)]
    cases = [
        (torch.randint(99, shape), (torch.rand(shape) < 0.8).long().index_fill(1, torch.tensor(0), 1))
        for shape in shapes
    ]
    both = {0: torch.export.Dim("batch", max=8), 1: torch.export.Dim("length", max=128)}
    program = torch.export.export(model, cases[0], dynamic_shapes=((both, both),))
    report = torch_npu.tvm.analyze(from_exported_program(program))
    assert report.regions[0].composites.count("npu.attention") == 2
    check_model(model, report, compiled, cases)


def test_a_region_takes_sizes_that_are_products_or_are_in_none_of_its_inputs(module_of, agrees_with_tvm):
    a, b, c = sizes("abc")

    def body(x, other):
        y = op.matmul(op.flip(op.reshape(x, [a * b, 8]), 1), const(WEIGHT))
        return op.reshape(y, [a, b, 1, 8]) + op.astype(op.reshape(op.arange(c), [c, 1]), "float32")

    module = module_of(body, relax.TensorType([a, b, 8], "float32"), relax.TensorType([c], "float32"))
    report = torch_npu.tvm.analyze(module)
    assert report.share == 1
    agrees_with_tvm(
        report, module, (floats(2, 3, 8), floats(4)), (floats(1, 1, 8), floats(1)), (floats(70, 1, 8), floats(9))
    )


def test_an_image_may_have_any_size(module_of, agrees_with_tvm):
    height, width = sizes("hw")

    def body(x):
        y = op.nn.conv2d(x, const(floats(4, 3, 3, 3)), strides=2, padding=1)
        return op.nn.conv2d(op.flip(y, 1), const(floats(2, 4, 1, 1)))

    module = module_of(body, relax.TensorType([1, 3, height, width], "float32"))
    report = torch_npu.tvm.analyze(module, dimensions={"h": (1, 99), "w": (4, 40)})
    assert (len(report.regions), report.share) == (2, 1)
    agrees_with_tvm(report, module, (floats(1, 3, 9, 40),), (floats(1, 3, 1, 5),))


def test_a_size_out_of_its_range_is_refused_and_the_next_call_works(module_of, compiled):
    module = module_of(lambda x: op.matmul(x, const(WEIGHT)), relax.TensorType([*sizes(["rows"]), 8], "float32"))
    run = compiled(torch_npu.tvm.offload(module, dimensions={"rows": (1, 16)}))
    with pytest.raises(RuntimeError, match="must be at most 16"):
        run(floats(17, 8))
    with pytest.raises(RuntimeError, match="empty"):
        run(floats(0, 8))
    np.testing.assert_allclose(run(np.eye(8, dtype="float32"))[0], WEIGHT)


def test_an_index_out_of_range_is_an_error(module_of, compiled):
    indices = np.array([1, 8])
    module = module_of(lambda x: op.matmul(op.take(const(WEIGHT), x, 0), const(WEIGHT)), indices)
    with pytest.raises(RuntimeError, match="index"):
        compiled(torch_npu.tvm.offload(module))(indices)


def test_weights_may_be_inputs_that_change(module_of, agrees_with_tvm):
    module = module_of(lambda x, weight: op.linear(x, weight), WEIGHT, WEIGHT)
    agrees_with_tvm(torch_npu.tvm.analyze(module), module, (WEIGHT, floats(8, 8)), (WEIGHT, floats(8, 8)))


def test_other_functions_branches_and_sizes_from_the_data_survive(compiled):
    module = tvm.script.from_source("""
@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor((8, 8), "float32"), flag: R.Tensor((), "bool")):
        y = R.matmul(x, x)
        if flag:
            z = R.matmul(y, x)
        else:
            z = R.exp(x)
        return R.matmul(z, y), R.matmul(y, y)

    @R.function
    def distinct(x: R.Tensor((8, 8), "float32")):
        n = T.int64()
        y = R.match_cast(R.unique(R.matmul(x, x)), R.Tensor((n,), "float32"))
        return R.matmul(y, y)
""")
    before = tvm.ir.save_json(module)
    report = torch_npu.tvm.analyze(module)
    assert tvm.ir.save_json(module) == before
    assert ({region.function for region in report.regions}, report.share) == ({"distinct", "main"}, 1)
    assert sorted(rejection.op for rejection in report.rejections) == ["if", "unique"]
    x = RANDOM.randint(-1, 2, (8, 8)).astype("float32")
    for name, inputs in [("main", (x, True)), ("main", (x, False)), ("distinct", (x,))]:
        np.testing.assert_allclose(compiled(report.module, name)(*inputs), compiled(module, name)(*inputs), 1e-4, 1e-4)


def test_private_functions_tensorir_and_side_effects_survive_and_a_module_may_be_offloaded_twice(compiled):
    module = tvm.script.from_source("""
@I.ir_module
class Module:
    @T.prim_func(private=True, s_tir=True)
    def doubled(x: T.Buffer((8, 8), "float32"), y: T.Buffer((8, 8), "float32")):
        for i, j in T.grid(8, 8):
            with T.sblock("y"):
                row, column = T.axis.remap("SS", [i, j])
                y[row, column] = x[row, column] * 2

    @R.function(private=True)
    def squared(x: R.Tensor((8, 8), "float32")) -> R.Tensor((8, 8), "float32"):
        return R.matmul(x, x)

    @R.function(pure=False)
    def main(x: R.Tensor((8, 8), "float32")):
        y = R.matmul(x, x)
        R.call_packed("test.note", y, ty_args=R.Tuple())
        z = R.call_tir(Module.doubled, (R.matmul(y, x),), R.Tensor((8, 8), "float32"))
        return R.exp(Module.squared(z) * R.const(1e-6))
""")
    noted = []
    tvm.register_global_func("test.note", lambda y: noted.append(y.numpy()), override=True)
    once = torch_npu.tvm.analyze(module)
    assert (once.share, {region.function for region in once.regions}) == (1, {"main", "squared"})
    x = RANDOM.randint(-1, 2, (8, 8)).astype("float32")
    expected = compiled(module)(x)
    for offloaded in (once.module, torch_npu.tvm.offload(once.module, takes_all=True)):
        np.testing.assert_allclose(compiled(offloaded)(x), expected, 1e-5)
    np.testing.assert_array_equal(noted, [x @ x] * 3)


def test_threads_share_one_library(module_of):
    built = tvm.compile(torch_npu.tvm.offload(module_of(lambda x: op.matmul(x, const(WEIGHT)), WEIGHT)), "llvm").jit()

    def work(factor):
        main = relax.VirtualMachine(built, tvm.cpu())["main"]
        x = tvm.runtime.tensor(np.eye(8, dtype="float32") * factor)
        return all((main(x).numpy() == WEIGHT * factor).all() for _ in range(50))

    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        assert all(pool.map(work, [1, 2, 4]))


def test_the_exported_library_needs_only_tvms_runtime_and_libnpu(module_of, tmp_path, monkeypatch):
    # As on another machine, where the package that built it is not installed.
    shutil.copytree(linking._SDK / "include", tmp_path / "sdk" / "include")
    (tmp_path / "shipped").mkdir()
    shutil.copy(linking._SDK / "lib" / "libnpu.so", tmp_path / "shipped")
    monkeypatch.setattr(linking, "_SDK", tmp_path / "sdk")
    module = module_of(lambda x: op.flip(op.matmul(x, const(WEIGHT)), 0), WEIGHT)
    tvm.compile(torch_npu.tvm.offload(module), "llvm").export_library(tmp_path / "model.so")
    script = f"""
import ctypes, sys, numpy, tvm_ffi
ctypes.CDLL({str(Path(tvm.__file__).parent / "lib" / "libtvm_runtime.so")!r}, ctypes.RTLD_GLOBAL)
machine = tvm_ffi.load_module("./model.so")["vm_load_executable"]()
machine["vm_initialization"](1, 0, 2)  # The CPU, and a pool of memory.
x = tvm_ffi.get_global_func("runtime.TVMTensorAllocWithScope")(
    tvm_ffi.Shape([8, 8]), tvm_ffi.dtype("float32"), tvm_ffi.device("cpu"), None)
ctypes.memmove(x.data_ptr(), numpy.eye(8, dtype="float32").tobytes(), 256)
numpy.save("y.npy", numpy.from_dlpack(machine["main"](x)))
loaded = open("/proc/self/maps").read()
assert "shipped/libnpu.so" in loaded and "libtvm_compiler" not in loaded and "torch_npu/" not in loaded
"""
    settings = {"cwd": tmp_path, "capture_output": True, "text": True, "timeout": 120}
    # Otherwise TVM's FFI imports PyTorch, if it is installed.
    environment = os.environ | {"TVM_FFI_DISABLE_TORCH_C_DLPACK": "1", "LD_LIBRARY_PATH": ""}
    command = [sys.executable, "-c", "import sys; sys.modules['torch'] = None" + script]
    assert "libnpu.so cannot be loaded" in subprocess.run(command, env=environment, **settings).stderr
    done = subprocess.run(command, env=environment | {"LD_LIBRARY_PATH": str(tmp_path / "shipped")}, **settings)
    assert done.returncode == 0, done.stderr
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), WEIGHT[::-1])


def test_import_torch_leaves_tvm_alone_and_a_missing_tvm_gives_the_command(run_script):
    done = run_script("""
        import sys, torch, torch_npu
        assert not {"tvm", "tvm_ffi", "torch_npu.tvm"} & set(sys.modules)
        sys.modules["tvm"] = None
        try:
            import torch_npu.tvm
        except ImportError as error:
            print(error)
    """)
    assert 'pip install ".[tvm]"' in done.stdout


def test_bad_arguments_are_named(module_of):
    module = module_of(lambda x: op.matmul(x, const(WEIGHT)), relax.TensorType([*sizes(["rows"]), 8], "float32"))
    with pytest.raises(TypeError, match="from_exported_program"):
        torch_npu.tvm.offload(torch.nn.Linear(2, 2))
    with pytest.raises(ValueError, match="no Relax function"):
        torch_npu.tvm.offload(tvm.IRModule())
    with pytest.raises(ValueError, match=r"no size named 'batch'\. It has: rows"):
        torch_npu.tvm.offload(module, dimensions={"batch": (1, 2)})
    with pytest.raises(TypeError, match="dimensions must map"):
        torch_npu.tvm.offload(module, dimensions=[(1, 2)])
    for given in (4, (0, 4), (5, 4), (1, 2.5)):
        with pytest.raises(ValueError, match="range of 'rows'"):
            torch_npu.tvm.offload(module, dimensions={"rows": given})
