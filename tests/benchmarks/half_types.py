"""The tables about float16 and bfloat16."""

import workloads
from contenders import HALF_TYPES, measure
from deployment import against_peers
from tables import print_table


def halves(rounds):
    runtimes = ["NPU loaded", *(f"NPU loaded, {half}" for half in HALF_TYPES)]
    rows = []
    for name in workloads.HEADLINE:
        floats, *others = measure(name, runtimes, 2 * rounds).values()
        ratios = (f"{other['seconds'] / floats['seconds']:.2f}" for other in others)
        rows.append([name, *ratios, *(f"{result['file_bytes'] / 2**20:.0f}" for result in (floats, others[0]))])
    columns = [*(f"{half} / float32" for half in HALF_TYPES), "File, MiB: float32", "A half type"]
    print_table("Exported models in half types", ["Model", *columns], rows)


def bfloat16(rounds):
    against_peers(["Inductor", "OpenVINO", "NPU compiled"], "bfloat16", rounds)
