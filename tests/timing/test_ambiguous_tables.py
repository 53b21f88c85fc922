"""Tables of measurements that could be misread are refused."""

import pytest

from torch_npu.timing.calibration import table


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('model,time (ms),notes\na,1,"warm\nb,2,\nc,3,\n', "Close its quotation marks"),
        ("model;time (us)\na;210\nb;1.100\n", "decimals or thousands"),
    ],
)
def test_the_cause_is_named(tmp_path, text, cause):
    (tmp_path / "board.csv").write_text(text)
    with pytest.raises(ValueError, match=cause):
        table.read(tmp_path / "board.csv")
