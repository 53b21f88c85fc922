"""`npu analyze`. After a change to its output, run this with EXPECTTEST_ACCEPT=1, and read the difference."""

import hashlib
import html.parser
import json
import os
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from torch_npu.onnx.analysis import check

HERE = Path(__file__).parent
ROOT = HERE.parents[2]


def ramp(*shape, dtype=np.float32):
    codes = np.arange(np.prod(shape)).reshape(shape) % 13
    return (codes / 16 - 0.375 if dtype == np.float32 else codes).astype(dtype)


def furnish(model):
    """Gives it a producer, external data and a sparse initializer."""
    model.producer_name, model.producer_version = "tests", "1.0"
    model.metadata_props.add(key="licence", value="none")
    tensor = model.graph.initializer[-1]
    Path("weights.bin").write_bytes(tensor.raw_data)
    onnx.external_data_helper.set_external_data(tensor, "weights.bin")
    tensor.ClearField("raw_data")
    parts = numpy_helper.from_array(np.float32([1, 2]), "bias"), numpy_helper.from_array(np.array([0, 9]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [32]))


SQUARE = ramp(256, 256)
# Each has its text, its flags, and what else `save` takes.
CORPUS = {
    "whole": (
        """g (float[batch, 32] x) => (float[batch, 4, 8] y) <int64[2] rest = {4, 8}> {
            t = own.Dense(x, w, bias) n = Shape <end = 1> (t) s = Concat <axis = 0> (n, rest) y = Reshape(t, s) }
        <domain: "own", opset_import: ["": 21]> Dense (a, m, b) => (c) { p = Gemm(a, m, b) c = Relu(p) }""",
        "--dim batch=1:8",
        {"w": ramp(32, 32), "change": furnish},
    ),
    "islands": (
        """g (float[64, 256] x) => (float[64, 256] y) <float[64, 256] u> {
            t = MatMul(x, w) u = own.Odd <mode = "fast"> (t, table) y = MatMul(u, w) }""",
        "",
        {"w": SQUARE, "table": ramp(100)},
    ),
    "unknown": (
        """g (float[length, 256] x) => (float[?, ?] y) {
            t = MatMul(x, w) i = NonZero(t) y = Cast <to = 1> (i) }""",
        "",
        {"w": SQUARE},
    ),
    "qdq": (
        """g (float[1, 2, 4, 4] x) => (float[1, 3, 4, 4] y) <float s = {0.125}, uint8 z = {128}> {
            q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) k = DequantizeLinear <axis = 0> (w, scales)
            y = Conv(d, k) }""",
        "",
        {"w": ramp(3, 2, 1, 1, dtype=np.int8), "scales": np.float32([0.5, 0.25, 1])},
    ),
    "integers": (
        """g (float[2, 32] x) => (float[2, 4] y, float[2, 4] z) <float[4] steps = {1, 2, 3, 4}> {
            q, s, zero = DynamicQuantizeLinear(x) sums = MatMulInteger(q, w, zero)
            f = Cast <to = 1> (sums) both = Mul(s, steps) y = Mul(f, both)
            z = com.microsoft.MatMulNBits <K = 32, N = 4, bits = 4, block_size = 16> (x, packed, scales) }""",
        "",
        {"w": ramp(32, 4, dtype=np.int8), "packed": ramp(4, 2, 8, dtype=np.uint8), "scales": ramp(8) + 1},
    ),
    "loop": (
        """g (float[64, 256] x, int64 n) => (float[64, 256] y) {
            y = Loop <body = body (int64 i, bool go, float[64, 256] a) => (bool again, float[64, 256] b) {
                again = Identity(go) b = MatMul(a, w) }> (n, , x) }""",
        "",
        {"w": SQUARE},
    ),
    "narrow_target": (
        "g (float[64, 256] x) => (float[64, 256] y) { t = MatMul(x, w) y = Relu(t) }",
        "--target edge-tpu",
        {"w": SQUARE},
    ),
}


@pytest.fixture
def analyze(save, npu):
    def run(name, flags=""):
        text, usual, more = CORPUS[name]
        return npu(f"analyze {save(text, **more)} {usual} {flags}")

    return run


@pytest.fixture
def report(analyze):
    return lambda name, flags="": json.loads(analyze(name, f"--json {flags}"))


@pytest.mark.parametrize("name", CORPUS)
@pytest.mark.parametrize(("suffix", "flag"), [("json", "--json"), ("txt", "--all")])
def test_the_corpus_gives_its_stored_reports(analyze, name, suffix, flag):
    stored, found = HERE / "reports" / f"{name}.{suffix}", analyze(name, flag)
    if suffix == "json":  # A line for each key is short, and still gives a useful difference.
        found = "{\n" + ",\n".join(f' "{key}": {json.dumps(x)}' for key, x in json.loads(found).items()) + "\n}\n"
    found = re.sub(r'(arena_bytes": |compiled whole: )[\d,]*\d', r"\g<1>0", found)  # Any pass may change it.
    if os.environ.get("EXPECTTEST_ACCEPT"):
        stored.write_text(found)
    assert found == stored.read_text()


def keys_of(value, path=""):
    """Those that the schema fixes."""
    for key, inner in value.items() if isinstance(value, dict) else ():
        yield f"{path}.{key}"
        if key not in ("attributes", "metadata", "opsets", "schemes") and not (
            key == "operators" and path != ".contents"
        ):
            for each in inner if isinstance(inner, list) else [inner]:
                yield from keys_of(each, f"{path}.{key}")


def test_every_key_of_version_1_is_kept_and_documented(report):
    reports = [*map(report, CORPUS), report("qdq", "--check")]
    keys = {key for each in reports for key in keys_of(each)}
    assert {each["version"] for each in reports} == {1}
    assert keys >= set(keys_of(json.loads((ROOT / "tests/compat/onnx_analysis_v1.json").read_text())))
    page = (ROOT / "docs/reference/onnx-analysis.md").read_text()
    assert [key for key in keys if f"`{key.rpartition('.')[2]}`" not in page] == []


def test_the_arena_is_that_of_the_compiled_file(report, npu):
    found = report("integers")["memory"]["npu_arena_bytes"]
    npu("compile model.onnx")
    assert found == json.loads(npu("inspect model.npu --json"))["programs"][0]["arena_bytes"] > 0


def test_the_digests_are_those_of_the_files(report):
    model = report("whole")["model"]
    digests = [hashlib.sha256(Path(name).read_bytes()).hexdigest() for name in ("model.onnx", "weights.bin")]
    assert [model["sha256"], model["external_data"][0]["sha256"]] == digests


def test_boundaries_and_memory_follow_from_the_shapes(report):
    found, size_bytes = report("islands"), 64 * 256 * 4
    assert [node["placement"] for node in found["nodes"]] == ["npu", "host", "npu"]
    assert [region["boundary"]["size_bytes"] for region in found["regions"]] == [2 * size_bytes] * 2
    assert [node["multiply_adds"] for node in found["nodes"]] == [2**22, None, 2**22]
    assert found["memory"]["peak_live_bytes"] == found["memory"]["host_peak_live_bytes"] == 2 * size_bytes
    assert (found["memory"]["constant_bytes"], found["memory"]["host_constant_bytes"]) == (SQUARE.nbytes + 400, 400)


def test_a_size_is_unknown_until_it_is_bounded_and_a_datas_size_always_is(report):
    assert report("unknown")["nodes"][0]["multiply_adds"] is None
    found = report("unknown", "--dim length=1:64")
    assert found["nodes"][0]["multiply_adds"] == 2**22
    assert found["nodes"][2]["outputs"][0]["shape"] is found["memory"]["peak_live_bytes"] is None
    assert [site["op"] for site in found["memory"]["dynamic_allocations"]] == ["NonZero"]


def test_a_name_that_the_file_gives_to_the_wrong_size_is_not_believed(save, npu):
    save("g (float[n] x) => (float[n] y) { y = Concat <axis = 0> (x, x) }")
    assert json.loads(npu("analyze model.onnx --dim n=1:5 --json"))["nodes"][0]["outputs"][0]["shape"] == [10]


def test_a_model_whose_shapes_disagree_is_still_described(save, npu):
    found = json.loads(npu(f"analyze {save('g (float[3, 2] x) => (float[3, 2] y) { y = MatMul(x, x) }')} --json"))
    assert "MatMul" in found["problems"][0]
    assert (found["compiles_whole"], found["nodes"][0]["is_supported"]) == (False, False)


def test_names_from_the_file_stay_text(save, npu):
    name = '</td><script src="x">\x1b[2J'

    def change(model):
        model.producer_name = model.graph.node[0].name = model.graph.node[0].op_type = name
        model.graph.input[0].name = model.graph.node[0].input[0] = name
        model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = name
        model.metadata_props.add(key=name, value=name)

    save("g (float[n] x) => (float[n] y) { y = own.Odd(x) }", "<b>.onnx", change=change)
    assert "\x1b" not in npu("analyze '<b>.onnx' --all --html page.html")
    tags, texts, parser = [], [], html.parser.HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, more: tags.extend([tag, *dict(more)]), texts.append
    parser.feed(Path("page.html").read_text())
    assert not {"script", "src", "b", "link"} & set(tags)
    assert name.replace("\x1b", r"\x1b") in texts


@pytest.mark.parametrize("name", ["qdq", "integers"])
def test_a_check_is_reproducible_and_its_vectors_can_be_given_back(report, name):
    first = report(name, "--check --vectors a.npz")
    assert (first["check"]["passed"], first["check"]["route"]) == (True, "file")
    assert first == report(name, "--check --inputs a.npz --vectors b.npz")
    assert Path("a.npz").read_bytes() == Path("b.npz").read_bytes()
    assert hashlib.sha256(np.load("a.npz")["output:y"].tobytes()).hexdigest() == first["check"]["outputs"][0]["sha256"]


@pytest.mark.parametrize(("op", "route"), [("Compress(x, kept)", "file"), ("Unique(x)", "provider")])
def test_only_a_model_that_does_not_compile_whole_is_checked_through_the_provider(save, npu, op, route):
    save(f"g (float[4] x) => (float[?] y) {{ t = Tanh(x)  kept = Less(t, x)  y = {op} }}")
    found = json.loads(npu("analyze model.onnx --check --json"))["check"]
    assert (found["passed"], found["route"]) == (True, route)


@pytest.mark.parametrize("spoil", [lambda y: y + 0.5, lambda y: y * np.nan, lambda y: y[:1]])
def test_a_wrong_output_fails_the_check(save, npu, monkeypatch, spoil):
    run_file = check._run_file
    monkeypatch.setattr(check, "_run_file", lambda *given: [*map(spoil, run_file(*given))])
    save("g (float[4] x) => (float[4] y) { y = Tanh(x) }")
    assert "differ in 'y'" in npu("analyze model.onnx --check --json", fails=True)


def test_a_check_says_what_stops_it(save, npu):
    save("g (int32[2] x) => (int32[2] y) { y = own.Odd(x) }")
    np.savez("other.npz", z=[1, 2]), np.savez("floats.npz", x=[1.5, 2])
    assert "CPU provider cannot run it" in npu("analyze model.onnx --check", fails=True)
    assert "no array for the input 'x'" in npu("analyze model.onnx --check --inputs other.npz", fails=True)
    assert "int32 cannot hold" in npu("analyze model.onnx --check --inputs floats.npz", fails=True)
    assert "not a file of arrays" in npu("analyze model.onnx --check --inputs model.onnx", fails=True)
    assert "--rtol needs --check" in npu("analyze model.onnx --rtol 1e-3", fails=True)
    assert "would replace the model" in npu("analyze model.onnx --html model.onnx", fails=True)
