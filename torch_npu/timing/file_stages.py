"""Which programs of a ``.npu`` file an estimate prices, where the data would choose."""

from typing import Any, NamedTuple

from torch_npu._C import compiler, deploy

_SIZES_TRIED = 64  # Down from a size's bound, for one that the program's conditions allow.


class Stage(NamedTuple):
    executable: compiler.Executable
    facts: list[int]
    described: dict[str, Any]


def example_dimensions(entry: dict[str, Any]) -> list[int]:
    """A stage has 0 for those that it does not depend on."""
    examples = [variant["example"] for variant in entry["variants"]]
    return [
        next((example[index] for example in examples if example[index]), dimension["least"])
        for index, dimension in enumerate(entry["dimensions"])
    ]


def largest_stages(entry: dict[str, Any], dimensions: list[int]) -> list[Stage] | None:
    """With each size that depends on the data at its greatest. None if there are no programs for these dimensions."""
    stages: list[Stage] = []
    choices = [dimensions]
    for number, read in enumerate([*entry["reads"], None]):
        variants = [variant for variant in entry["variants"] if variant["stage"] == number]
        pairs = (
            (variant, [*known, *[0] * (len(entry["reads"]) - number)]) for known in choices for variant in variants
        )
        found = next(
            ((variant, facts) for variant, facts in pairs if deploy.admits(variant["executable"], facts)), None
        )
        if found is None:
            return None
        variant, facts = found
        described = deploy.describe(variant["executable"], facts)
        assert described is not None
        stages.append(Stage(variant["executable"], facts, described))
        if read is not None:
            most = min(read["most"], described["results"][variant["bound"]]["sizes"][1])
            sizes = range(most, max(most - _SIZES_TRIED, read["least"] - 1), -1)
            choices = [[*facts[: len(dimensions) + number], size] for size in sizes]
    return stages


def guesses(entry: dict[str, Any], stages: list[Stage]) -> tuple[str, ...]:
    notes = []
    if entry["reads"]:
        sizes = zip(entry["reads"], stages[-1].facts[len(entry["dimensions"]) :], strict=True)
        listed = ", ".join(f"{read['name']} = {size}" for read, size in sizes)
        notes.append(f"Some sizes depend on the data, and are priced at their greatest: {listed}.")
    jumps = [jump for stage in stages for jump in stage.described["jumps"]]
    # A loop of known length has one jump forward and one back.
    if len(jumps) > 2 * sum(trips > 0 for _, _, trips in jumps):
        notes.append(
            "The data decides a loop or a branch, so the loop's body, or each arm of the branch, is priced once."
        )
    return tuple(notes)
