"""A launch costs seconds, so each script of ``ranks/`` runs many checks. Each check is reported as a test here."""

import functools
import json
import re
from pathlib import Path

import pytest

DEVICE_COUNTS = {"collectives.py": 2, "training.py": 2, "set_ups.py": 2, "shared_device.py": 1}


def checks_in(script):
    source = (Path(__file__).parent / "ranks" / script).read_text()
    return re.findall(r"^def check_(\w+)", source, re.MULTILINE)


@pytest.fixture(scope="module")
def outcomes_of(torchrun, tmp_path_factory):
    @functools.cache
    def launch(script):
        folder = tmp_path_factory.mktemp("ranks")
        try:
            torchrun(script, folder, device_count=DEVICE_COUNTS[script])
        except AssertionError as error:  # Returned, so that it is cached.
            return str(error)
        return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(2)]

    return launch


@pytest.mark.parametrize(("script", "check"), [(each, check) for each in DEVICE_COUNTS for check in checks_in(each)])
def test_on_both_ranks(outcomes_of, script, check):
    outcomes = outcomes_of(script)
    assert isinstance(outcomes, list), outcomes
    for rank, outcome in enumerate(outcomes):
        assert outcome[check] == "passed", f"On rank {rank}: {outcome[check]}"


def test_exit_is_clean_with_the_group_alive_and_work_unwaited(torchrun):
    output = torchrun("abrupt_exit.py")
    assert output.count("reached the end") == 2
    assert "Traceback" not in output
