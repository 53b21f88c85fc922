"""Should a chip run flat out and then idle, or run at a lower clock? For docs/results/race-to-idle.md.

It prints the page's tables, and with --csv race-to-idle.csv writes every simulated case.
"""

import argparse
import itertools
import json
import statistics

import numpy as np
import validation
from networks import NETWORKS
from tables import print_table

import torch_npu
from torch_npu.timing import targets, text

CHIPS = ("edge-tpu-usb", "default")
PERIOD_SECONDS = 1 / 30
DEADLINE_SECONDS = 1 / 30
BURST = 4
FRAMES = 4000
SEEDS = range(10)
# Of the power that the chip leaks while it works.
IDLE_SHARES = {"awake": 1.0, "asleep": 0.05}


def arrivals(pattern, seed):
    """Both patterns bring 30 frames a second. Bursts come at random, as a Poisson process."""
    if pattern == "periodic":
        return np.arange(FRAMES) * PERIOD_SECONDS
    starts = np.random.default_rng(seed).uniform(0, FRAMES * PERIOD_SECONDS, FRAMES // BURST)
    return np.repeat(np.sort(starts), BURST)


def latencies(times, seconds):
    """One frame at a time, in order. Each waits for the longest run of frames that ends with it."""
    queued = np.arange(len(times)) * seconds
    return np.maximum.accumulate(times - queued) + queued + seconds - times


def at_clock(chip, clock_hz, values=()):
    return json.loads(targets.changed(targets.resolve(chip), {**dict(values), "clock_hz": clock_hz}).json)


def clocks_of(chip):
    return [point["clock_hz"] for point in json.loads(targets.resolve(chip).json)["operating_points"]]


def captured():
    model, inputs = NETWORKS["mobilenet_v1"]()
    return torch_npu.estimate(model, *inputs, precision="int8")


def simulate(program):
    for chip in CHIPS:
        # A chip idles at its lowest voltage, whichever clock it works at.
        leakage_watts = targets.resolve(at_clock(chip, clocks_of(chip)[0])).leakage_watts
        for clock_hz, pattern, idle in itertools.product(clocks_of(chip), ("periodic", "bursty"), IDLE_SHARES):
            run = program.retarget(at_clock(chip, clock_hz))
            late = [np.mean(latencies(arrivals(pattern, seed), run.seconds) > DEADLINE_SECONDS) for seed in SEEDS]
            idle_joules = IDLE_SHARES[idle] * leakage_watts * max(PERIOD_SECONDS - run.seconds, 0)
            figures = {
                "run_ms": run.seconds * 1e3,
                "run_mj": run.energy_joules * 1e3,
                "frame_mj": (run.energy_joules + idle_joules) * 1e3,
                "late_share": statistics.fmean(late),
                "late_share_deviation": statistics.stdev(late),
            }
            case = {"target": chip, "arrivals": pattern, "idle": idle, "clock_mhz": round(clock_hz / 1e6)}
            yield case | {name: float(f"{value:.4g}") for name, value in figures.items()}


def decisions(records):
    """For each case, the fastest clock and the one of least energy with at most 1 frame in 100 late.

    A tie goes to the faster.
    """
    for case in itertools.product(CHIPS, ("periodic", "bursty"), IDLE_SHARES):
        own = [each for each in records if (each["target"], each["arrivals"], each["idle"]) == case]
        yield (
            case,
            own[-1],
            min((x for x in reversed(own) if x["late_share"] <= 0.01), key=lambda each: each["frame_mj"]),
        )


def break_even_watts(program, values=()):
    """The idle power above which 250 MHz takes less energy than 500 MHz, on the USB stick."""
    slow, fast = (program.retarget(at_clock("edge-tpu-usb", clock_hz, values)) for clock_hz in (250e6, 500e6))
    return (slow.energy_joules - fast.energy_joules) / (slow.seconds - fast.seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--csv")
    path = parser.parse_args().csv
    program = captured()
    records = list(simulate(program))
    if path:
        text.save_csv(path, list(records[0]), records)
    lines = [
        [f"`{chip}`", *case, best["clock_mhz"], best["frame_mj"], race["frame_mj"]]
        for (chip, *case), race, best in decisions(records)
    ]
    print_table("Decisions", ["Target", "Arrivals", "Idle", "Best clock (MHz)", "mJ a frame", "Racing"], lines)
    for chip in CHIPS:
        rows = program.retarget(chip).rows
        total = sum(row.seconds for row in rows)
        limits = sorted({row.limit for row in rows})
        shares = (f"{x} {sum(row.seconds for row in rows if row.limit == x) / total:.0%}" for x in limits)
        print(f"\nTime by limit on {chip}: {', '.join(shares)}")
    refitted = [break_even_watts(program, values) for values in validation.refit("edge-tpu-usb").refits]
    print(
        f"\nOn the USB stick, half the clock breaks even at an idle power of {break_even_watts(program):.2f} W. "
        f"With each network left out of the fit in turn, it is {min(refitted):.2f} to {max(refitted):.2f} W."
    )


if __name__ == "__main__":
    main()
