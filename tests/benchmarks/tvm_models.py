"""Times whole models through TVM beside torch.compile, both on the NPU. For docs/results/tvm.md."""

import argparse

import contenders
from tables import print_table

MODELS = ["ResNet-50", "MiniLM-L6, 4 x 128 tokens"]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS, help="names from workloads.py")
    parser.add_argument("--rounds", type=int, default=15)
    arguments = parser.parse_args()
    rows = []
    for name in arguments.models:
        ours, theirs = contenders.measure(name, ["NPU compiled", "NPU from TVM"], arguments.rounds).values()
        times = [f"{1e3 * each['seconds']:.2f} ms" for each in (ours, theirs)]
        rows.append([name, *times, f"{theirs['seconds'] / ours['seconds']:.2f}", f"{theirs['first_call']:.0f} s"])
    print_table("Whole models", ["Model", "`torch.compile`", "Through TVM", "Ratio", "TVM's build"], rows)
