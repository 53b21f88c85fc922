"""Tables of measurements that could be misread are refused."""

import pytest

from torch_npu.timing.calibration import table


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('model,time (ms),notes\na,1,"warm\nb,2,\nc,3,\n', "Close its quotation marks"),
        ("model;time (us)\na;210\nb;1.100\n", "decimals or thousands"),
        ("model,time (ms),CPU clock (MHz)\na,1,3000\n", "'CPU clock .MHz.' may or may not be the clock"),
        ("model,Compile time (s)\na,1\n", "may or may not be the time"),
        ("model,time (1/s)\na,1\n", "may or may not be the time"),
        ("model,time (10 ms)\na,1\n", "may or may not be the time"),
        ("model,ms,Energy (inf/J)\na,1,2\n", "may or may not be the energy"),
    ],
)
def test_the_cause_is_named(tmp_path, text, cause):
    (tmp_path / "board.csv").write_text(text)
    with pytest.raises(ValueError, match=cause):
        table.read(tmp_path / "board.csv")


@pytest.mark.parametrize(
    "header",
    [
        "model,Compile time (s),Mean latency (ms)",
        "Model file,Model size (MB),time / ms",
        "Network zoo, latency results\nnetwork,notes,Wall-clock time (ms/inference)",
    ],
)
def test_the_plainest_heading_is_taken(tmp_path, header):
    (tmp_path / "board.csv").write_text(f"{header}\na,7,2\n")
    assert [(row.model, row.seconds) for row in table.read(tmp_path / "board.csv")] == [("a", 2e-3)]


def test_two_spellings_of_a_path_are_one_model(tmp_path):
    (tmp_path / "board.csv").write_text(f"model,ms\na.onnx,1\n./a.onnx,2\n{tmp_path}/a.onnx,3\nb.onnx,4\n")
    assert [row.model for row in table.read(tmp_path / "board.csv")] == ["a.onnx"] * 3 + ["b.onnx"]
