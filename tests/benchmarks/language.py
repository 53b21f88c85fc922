"""Language models: beside llama.cpp on the same GGUF file, and from the start of a C program.

smollm    A prompt, and a token at two depths, of pretrained SmolLM2-135M.
billion   A token of a model of Llama 3.2 1B's shape with random weights, and the memory's bandwidth.
start     The time to compile, the time to the C example's first token, and its peak memory.
accuracy  The KL divergence from the float model, for each type of weights and of cache.
static    A token of transformers' `generate` under torch.compile, as its static cache grows.
"""

import argparse
import os
import pydoc_data.topics
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import gguf
import numpy as np
import torch
import transformers

import torch_npu

ROOT = Path(__file__).parents[2]
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
THREADS = len(os.sched_getaffinity(0))
write_gguf = runpy.run_path(str(ROOT / "tests" / "language" / "gguf_writer.py"))["write"]


def seconds_of(action, *arguments, **settings):
    start = time.perf_counter()
    action(*arguments, **settings)
    return time.perf_counter() - start


def with_no_tokenizer(model):
    return lambda writer: (writer.add_tokenizer_model("none"), writer.add_vocab_size(model.config.vocab_size))


def engines_of(source):
    """For each, a function that appends tokens, and one that keeps only the first so many."""
    import llama_cpp

    torch_npu.export(source, source.with_suffix(".npu"), context=4096)
    ours = torch_npu.load(source.with_suffix(".npu"))
    threads = {"n_threads": THREADS, "n_threads_batch": THREADS}
    peer = llama_cpp.Llama(str(source), n_ctx=4096, flash_attn=True, verbose=False, **threads)
    return [
        (lambda tokens: ours(torch.tensor([tokens])), ours.rewind),
        (peer.eval, lambda length: setattr(peer, "n_tokens", length)),
    ]


def in_turns(engines, depth, pieces, rounds):
    """The median seconds for a piece, in each engine."""
    times = [[] for _ in engines]
    for _ in range(rounds):
        for (append, rewind), taken in zip(engines, times, strict=True):
            time.sleep(0.25)  # The other's threads stop spinning.
            rewind(depth)
            taken.append(sum(seconds_of(append, piece) for piece in pieces) / len(pieces))
    return [statistics.median(taken) for taken in times]


def show(what, ours, peer, more=""):
    print(f"{what:28} NPU {ours * 1e3:8.1f} ms, llama.cpp {peer * 1e3:8.1f} ms, ratio {ours / peer:.2f}{more}")


def smollm(folder, kinds):
    import llama_cpp

    model = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=torch.float32).requires_grad_(False)
    write_gguf(folder / "float.gguf", model, change=with_no_tokenizer(model))
    tokens = list(range(100, 2200))
    for kind in kinds:
        settings = llama_cpp.llama_model_quantize_default_params()
        settings.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{kind}")
        assert not llama_cpp.llama_model_quantize(
            bytes(folder / "float.gguf"), bytes(folder / f"{kind}.gguf"), settings
        )
        engines = engines_of(folder / f"{kind}.gguf")
        show(f"{kind}, a prompt of 512", *in_turns(engines, 0, [tokens[:512]], 3))
        for append, _ in engines:
            append(tokens[512:2048])
        for depth in (2048, 32):
            show(f"{kind}, a token at {depth}", *in_turns(engines, depth, [[token] for token in tokens[:32]], 3))


def billion(folder, kinds):
    sizes = {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16, "num_key_value_heads": 8}
    config = transformers.LlamaConfig(
        vocab_size=128256, max_position_embeddings=4096, tie_word_embeddings=True, **sizes
    )
    with torch.device("meta"):
        model = transformers.LlamaForCausalLM(config)
    model.to_empty(device="cpu").requires_grad_(False).tie_weights()
    for norm in (parameter for parameter in model.parameters() if parameter.dim() == 1):
        norm.fill_(1)
    probe, random = folder / "bandwidth", np.random.default_rng(0)
    subprocess.run(
        ["cc", "-O2", "-march=native", "-pthread", Path(__file__).with_name("bandwidth.c"), "-o", probe], check=True
    )
    for kind in kinds:
        block_type = gguf.GGMLQuantizationType[kind.removesuffix("_M")]
        depth, size_bytes = gguf.GGML_QUANT_SIZES[block_type]

        def encode(name, matrix, block_type=block_type, depth=depth, size_bytes=size_bytes):
            blocks = np.frombuffer(bytearray(random.bytes(matrix.size // depth * size_bytes)), np.uint8)
            blocks.reshape(-1, size_bytes)[:, 1 : 4 if depth > 32 else 2 : 2] = 8  # Scales of about 1e-4.
            return blocks.reshape(len(matrix), -1), block_type

        write_gguf(source := folder / "billion.gguf", model, encode, with_no_tokenizer(model))
        engines = engines_of(source)
        for append, _ in engines:
            append(list(range(32)))
        rounds = []
        for _ in range(5):
            ours, peer = in_turns(engines, 32, [[token] for token in range(16)], 1)
            time.sleep(0.25)
            rounds.append((ours, peer, float(subprocess.check_output([probe, str(THREADS)]))))
        ours, peer, bandwidth = map(statistics.median, zip(*rounds, strict=True))
        speed = source.stat().st_size / ours
        reads = f"; reads {speed / 1e9:.1f} GB/s, {speed / bandwidth:.0%} of {bandwidth / 1e9:.1f}"
        show(f"{block_type.name}, a token at 32", ours, peer, reads)
        del engines


def start(folder, kinds):
    sdk, program = Path(torch_npu.__file__).parent / "sdk", folder / "generate"
    linking = [f"-I{sdk}/include", f"-L{sdk}/lib", f"-Wl,-rpath,{sdk}/lib", "-lnpu"]
    subprocess.run(["cc", "-O2", ROOT / "examples" / "generate.c", "-o", program, *linking], check=True)
    for weights in ("float32", "int8", "int4"):
        file = folder / f"{weights}.npu"
        command = [Path(sys.executable).with_name("npu"), "compile", SMOLLM, "--weights", weights, "-o", file]
        compiling = seconds_of(subprocess.run, command, check=True, capture_output=True)
        begun = time.perf_counter()
        with subprocess.Popen([program, file, "2000", *map(str, range(100, 132))], stdout=subprocess.PIPE) as running:
            running.stdout.readline()
            first = time.perf_counter() - begun
            for _ in range(32):
                running.stdout.readline()
            peak = int(Path(f"/proc/{running.pid}/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024
            running.kill()
        held = file.stat().st_size + sum(x["size_bytes"] for x in torch_npu._C.deploy.read_model(bytes(file))["states"])
        print(
            f"{weights:8} compiles in {compiling:.1f} s, the first token comes in {first:.2f} s, and the peak is "
            f"{peak / 1e6:.0f} MB, {peak / held:.2f} times the file and the cache"
        )


def accuracy(folder, kinds):
    text = " ".join(pydoc_data.topics.topics["execmodel"].split())
    tokens = transformers.AutoTokenizer.from_pretrained(SMOLLM)(text, return_tensors="pt")["input_ids"][:, :512]
    model = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=torch.float32).requires_grad_(False)
    expected = model(tokens).logits[0, 256:].log_softmax(-1)
    for weights, cache in [
        ("bfloat16", "float16"),
        ("bfloat16", "int8"),
        ("int8", "float16"),
        ("q5_1", "float16"),
        ("int4", "float16"),
    ]:
        torch_npu.export(SMOLLM, folder / "model.npu", context=512, weights=weights, cache=cache)
        ours = torch_npu.load(folder / "model.npu")
        ours(tokens[:, :256])
        found = torch.cat([ours(token) for token in tokens[:, 256:].split(1, dim=1)]).log_softmax(-1)
        divergence = (expected.exp() * (expected - found)).sum(-1).mean()
        print(f"{weights:9} {cache:8} {(folder / 'model.npu').stat().st_size / 1e6:4.0f} MB  {divergence:.5f} nats")


def static(folder, kinds):
    model = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=torch.float32).to("npu")
    model.forward = torch.compile(model.forward, backend="npu", dynamic=False)
    prompt = torch.arange(100, 132)[None].to("npu")
    for capacity in (128, 4096):
        cache = transformers.StaticCache(model.config, capacity)

        def generate(count, cache=cache):
            cache.reset()
            counts = {"min_new_tokens": count, "max_new_tokens": count}
            model.generate(prompt, cache=cache, do_sample=False, disable_compile=True, **counts).cpu()

        generate(3), generate(3)
        token = statistics.median(seconds_of(generate, 33) - seconds_of(generate, 1) for _ in range(3)) / 32
        print(f"A cache of {capacity}: {token * 1e3:.1f} ms a token")


def main():
    parts = {part.__name__: part for part in (smollm, billion, start, accuracy, static)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--kinds", nargs="+", default=["Q8_0", "Q4_0", "Q4_K_M"], choices=["Q8_0", "Q4_0", "Q4_K_M"])
    settings = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        parts[settings.part](Path(folder), settings.kinds)


if __name__ == "__main__":
    main()
