"""Runs a script's ``check_*`` functions on this rank, and writes their outcomes to the folder in ``sys.argv``."""

import json
import os
import sys
import traceback
from datetime import timedelta
from pathlib import Path

RANK = int(os.environ["RANK"])
PEER = 1 - RANK
FOLDER = Path(sys.argv[1])
TIMEOUT = timedelta(seconds=30)


def run_checks(namespace):
    outcomes = {}
    for name, check in list(namespace.items()):
        if name.startswith("check_"):
            try:
                check()
                outcome = "passed"
            except BaseException:  # pytest.raises fails with an exception outside Exception.
                outcome = traceback.format_exc()
            outcomes[name.removeprefix("check_")] = outcome
    (FOLDER / f"{RANK}.json").write_text(json.dumps(outcomes))
