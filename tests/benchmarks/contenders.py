"""Times one model on several runtimes. Each has its own process, and they take turns, so that noise falls on all."""

import functools
import logging
import logging.handlers
import multiprocessing
import os
import statistics
import tempfile
import time
import types
import warnings

THREADS = len(os.sched_getaffinity(0))
BACKENDS = {"NPU compiled": "npu", "Inductor": "inductor"}
HALF_TYPES = {"bfloat16": "bf16", "float16": "f16"}  # With OpenVINO's names for them.


def save_onnx(model, x, path, is_int8=False):
    import torch
    from onnxruntime import quantization

    torch.onnx.export(model, (x,), path, dynamo=False, input_names=["x"])
    if not is_int8:
        return
    # As ONNX Runtime advises: ranges from samples for convolutional networks, and at run time for transformers.
    if not any(isinstance(module, torch.nn.BatchNorm2d) for module in model.modules()):
        quantization.quantize_dynamic(path, path, op_types_to_quantize=["MatMul", "Gemm"], per_channel=True)
    else:
        quantization.quant_pre_process(path, path, skip_symbolic_shape=True)
        samples = iter([{"x": x.numpy()}])
        reader = types.SimpleNamespace(get_next=lambda: next(samples, None))
        settings = {"per_channel": True, "activation_type": quantization.QuantType.QUInt8}
        quantization.quantize_static(path, path, reader, **settings)


def save_npu(model, x, path, scheme=None):
    import torch

    import torch_npu

    program = torch.export.export(model, (x,))
    torch_npu.export(torch_npu.quantize(program, scheme, [x]).program if scheme else program, path)


def through_tvm(model, x, path):
    import torch
    import tvm
    from tvm.relax.frontend.torch import from_exported_program

    import torch_npu.tvm

    report = torch_npu.tvm.analyze(from_exported_program(torch.export.export(model, (x,))))
    print(report, flush=True)
    tvm.compile(report.module, "llvm").export_library(path)
    main = tvm.relax.VirtualMachine(tvm.runtime.load_module(path), tvm.cpu())["main"]
    return lambda: torch.from_dlpack(main(tvm.runtime.tensor(x.numpy()))[0])


def prepare(runtime, model, x, scratch):
    """A function from nothing to the result on the host, starting from the input on the host."""
    import torch

    import torch_npu.onnx

    path = os.path.join(scratch, runtime)
    kind, _, precision = runtime.partition(", ")
    if runtime.startswith(("ONNX Runtime", "NPU provider")):
        import onnxruntime

        save_onnx(model, x, path, is_int8=runtime.endswith("int8"))
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = THREADS
        if runtime.startswith("NPU provider"):
            torch_npu.onnx.add_provider(options)
            options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        session = onnxruntime.InferenceSession(path, options)
        return lambda: torch.from_numpy(session.run(None, {"x": x.numpy()})[0])
    if runtime.startswith("OpenVINO"):
        import openvino

        save_onnx(model, x, path + ".onnx", is_int8=runtime.endswith("int8"))
        settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": THREADS}
        settings["INFERENCE_PRECISION_HINT"] = HALF_TYPES.get(precision, "f32")
        request = openvino.Core().compile_model(path + ".onnx", "CPU", settings).create_infer_request()
        return lambda: torch.from_numpy(request.infer([x.numpy()], share_inputs=True, share_outputs=True)[0])
    if runtime.startswith("NPU from ONNX"):
        save_onnx(model, x, path + ".onnx", is_int8=runtime.endswith("int8"))
        torch_npu.export(path + ".onnx", path)
        return functools.partial(torch_npu.load(path), x)
    if precision in HALF_TYPES:
        dtype = getattr(torch, precision)
        model, x = model.to(dtype), x.to(dtype) if x.is_floating_point() else x
    if runtime.startswith("NPU loaded"):
        save_npu(model, x, path, None if precision in HALF_TYPES else precision)
        loaded = torch_npu.load(path)
        return lambda: loaded(x)
    if runtime == "NPU from TVM":
        return through_tvm(model, x, path + ".so")
    device = "npu" if runtime.startswith("NPU") else "cpu"
    model = model.to(device)
    if backend := BACKENDS.get(kind):
        model = torch.compile(model, backend=backend)
    return lambda: model(x.to(device)).cpu()


def seconds_of(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def serve(runtime, name, scratch, pipe):
    os.environ.update(TORCHINDUCTOR_FREEZING="1", TORCHINDUCTOR_CACHE_DIR=os.path.join(scratch, "inductor"))
    os.environ.update(TORCH_NPU_FALLBACK="error", TORCH_NPU_CACHE_DIR=scratch, TRANSFORMERS_VERBOSITY="error")
    warnings.simplefilter("ignore")
    import torch
    import workloads

    records = logging.handlers.BufferingHandler(capacity=1000)
    logging.getLogger("torch_npu.compiler").addHandler(records)
    logging.getLogger("torch_npu.compiler").setLevel(logging.DEBUG)
    torch.set_num_threads(THREADS)
    if name in workloads.ALL_LOOPS:
        run = workloads.build_loop(name, "npu" if runtime.startswith("NPU") else "cpu", BACKENDS.get(runtime))
        pipe.send({"first_call": seconds_of(run), "compiles": [record.args for record in records.buffer]})
        while pipe.recv():
            pipe.send(min(seconds_of(run) for _ in range(2)))
        return
    model, x = workloads.build(name)
    with torch.no_grad():
        expected = model(x)
        start = time.perf_counter()
        run = prepare(runtime, model, x, scratch)
        actual = run()
        first_call = time.perf_counter() - start
        if ", " in runtime:  # Random weights amplify rounding. Published models show what it costs.
            assert torch.cosine_similarity(actual.float().flatten(), expected.flatten(), 0) > 0.9
        else:
            torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-3 * expected.abs().max().item())
        result = {"first_call": first_call, "compiles": [record.args for record in records.buffer]}
        if runtime.startswith("NPU loaded"):
            result["file_bytes"] = os.path.getsize(os.path.join(scratch, runtime))
        pipe.send(result)
        while pipe.recv():
            run()
            pipe.send(min(seconds_of(run) for _ in range(3)))


def measure(name, runtimes, rounds):
    """For each runtime: `first_call` and `seconds`, the compiler's log of its `compiles`, and any `file_bytes`."""
    context = multiprocessing.get_context("spawn")
    pipes, results, workers = {}, {}, []
    with tempfile.TemporaryDirectory() as scratch:
        try:
            for runtime in runtimes:
                pipes[runtime], child = context.Pipe()
                workers.append(context.Process(target=serve, args=(runtime, name, scratch, child)))
                workers[-1].start()
                child.close()
                results[runtime] = pipes[runtime].recv()
            times = {runtime: [] for runtime in runtimes}
            for _ in range(rounds):
                for runtime, pipe in pipes.items():
                    time.sleep(0.25)  # The previous runtime's threads stop spinning.
                    pipe.send(True)
                    times[runtime].append(pipe.recv())
            for pipe, worker in zip(pipes.values(), workers, strict=True):
                pipe.send(False)
                worker.join()
        finally:
            for worker in workers:
                worker.kill()
    return {runtime: results[runtime] | {"seconds": statistics.median(times[runtime])} for runtime in runtimes}
