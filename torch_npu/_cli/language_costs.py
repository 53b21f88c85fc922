"""``npu estimate`` and ``npu sweep`` of a language model."""

import argparse
import dataclasses
import json
import os
import sys
from typing import TYPE_CHECKING, Any

from torch_npu._C import deploy, timing
from torch_npu._cli import language
from torch_npu._files import drafts
from torch_npu._text.tables import printable, table
from torch_npu._text.units import with_unit
from torch_npu.language import description, paths
from torch_npu.timing import targets

if TYPE_CHECKING:
    from torch_npu.language.costs import Costs
    from torch_npu.timing.sweep import Outcome, Point

_MAX_DEPTHS = 64
_MAX_PROMPT = 1 << 17


def add_options(parser: argparse.ArgumentParser) -> None:
    group = language.add_model_options(parser)
    group.add_argument("--prompt", type=language.token_count, metavar="N", help="the prompt's tokens (default: 512)")
    described = "price a token after this many others (default: 32, 512, 2k and so on, to the end of the context)"
    group.add_argument("--depth", type=language.token_count, nargs="+", action="extend", metavar="N", help=described)


@dataclasses.dataclass(frozen=True)
class Question:
    costs: "Costs"
    prompt: int
    depths: list[int]  # Ascending.


def _described(given: argparse.Namespace) -> description.Description | None:
    if paths.is_language_model(given.model):
        from torch_npu.language import sources

        return sources.read(given.model, with_content=False)
    if given.entry is None and not given.shape and given.model.lower().endswith(".npu"):
        with drafts.naming(given.model):
            return description.find(deploy.read_model(os.fsencode(given.model))["entries"])
    return None


def find(given: argparse.Namespace) -> Question | None:
    """None for any other model."""
    model = _described(given)
    if model is None:
        if any(getattr(given, key) is not None for key in ("context", "weights", "cache", "prompt", "depth")):
            raise ValueError("--context, --weights, --cache, --prompt and --depth are for a whole language model")
        return None
    if given.entry is not None or given.shape or given.dim:
        raise ValueError("a language model takes --prompt and --depth, and not --entry, --shape or --dim")
    if given.precision is not None:
        raise ValueError("a language model takes --weights and --cache, and not --precision")
    if any(getattr(given, key, None) for key in ("report", "executor")):
        raise ValueError("--report and --executor are not for a whole language model")
    from torch_npu.language import costs, settings

    kind = None if given.weights is None else settings.weight_kind(given.weights, is_to_be_stored=False)
    cache = None if given.cache is None else settings.cache_type(given.cache)
    model = settings.applied(model, given.context, kind, cache)
    usual = [depth for depth in (32, 512, 2048, 8192, 32768) if depth < model.context] + [model.context - 1]
    prompt, depths = (
        min(512, model.context) if given.prompt is None else given.prompt,
        sorted(set(given.depth or usual)),
    )
    if not 1 <= prompt <= min(model.context, _MAX_PROMPT) or depths[-1] >= model.context:
        raise ValueError(
            f"The context holds {model.context:,} tokens, so --prompt can be from 1 to "
            f"{min(model.context, _MAX_PROMPT):,}, and --depth at most {model.context - 1:,}. --context changes that."
        )
    if len(depths) > _MAX_DEPTHS:
        raise ValueError(f"there are {len(depths)} depths, which is over the limit of {_MAX_DEPTHS}")
    return Question(costs.Costs(model), prompt, depths)


def _records(question: Question, target: timing.Target, memory_bytes: int) -> list[dict[str, Any]]:
    """One for each depth."""
    seconds, joules = question.costs.prompt(question.prompt, target)
    tokens = {depth: question.costs.token(depth, target) for depth in question.depths}
    return [
        {
            "depth": depth,
            "tokens_per_second": 1 / token.seconds,
            "joules_per_token": token.energy_joules,
            "dram_bytes_per_token": token.dram_bytes,
            "prompt_tokens": question.prompt,
            "first_token_seconds": seconds,
            "first_token_joules": joules,
            "memory_bytes": memory_bytes,
            "fits": memory_bytes <= target.dram_bytes,
        }
        for depth, token in tokens.items()
    ]


def _note_lacking(question: Question, target: timing.Target) -> list[str]:
    reasons = question.costs.lacking(question.depths[-1], target)
    return [f"npu: The model needs an op that is priced as if it could run: {reason}." for reason in reasons]


def _heading(question: Question) -> str:
    model = question.costs.model
    kinds = dict.fromkeys(weight.kind for weight in model.weights.values() if len(weight.shape) == 2)
    count = sum(weight.shape[0] * weight.shape[1] for weight in model.weights.values() if len(weight.shape) == 2)
    return printable(
        f"{model.architecture.family}, with {count / 1e6:,.1f} million weights in {' and '.join(kinds)}, "
        f"and a {model.cache} cache of {model.context:,} tokens"
    )


def estimate(given: argparse.Namespace, question: Question, target: timing.Target) -> None:
    from torch_npu.timing import text

    memory = question.costs.memory(question.prompt)
    records = _records(question, target, memory.total_bytes)
    first = records[0]
    if given.json:
        totals = {key: first[key] for key in list(first)[4:]} | dataclasses.asdict(memory)
        totals |= {"context": question.costs.model.context, "validation": targets.validation(target)}
        depths = [{key: record[key] for key in list(record)[:4]} for record in records]
        print(json.dumps({"modelled": True, "target": target.name, **totals, "depths": depths}, indent=2))
    else:
        print(_heading(question))
        lines = [
            [
                f"{record['depth']:,}",
                f"{record['tokens_per_second']:,.2f}",
                with_unit(record["joules_per_token"], "J"),
                with_unit(record["dram_bytes_per_token"], "B"),
            ]
            for record in records
        ]
        print(table(["Depth", "Tokens/s", "Energy/token", "DRAM/token"], lines, range(4)))
        cost = f"{with_unit(first['first_token_seconds'], 's')} and {with_unit(first['first_token_joules'], 'J')}"
        print(
            printable(f"Modelled on {target.name}: the first token after a prompt of {question.prompt:,} takes {cost}")
        )
        parts = "{} of weights, {} of cache, {} to work in".format(
            *(with_unit(x, "B") for x in dataclasses.astuple(memory))
        )
        needed, there = with_unit(memory.total_bytes, "B"), with_unit(target.dram_bytes, "B")
        verdict = "It fits" if first["fits"] else "It does not fit"
        print(f"{verdict}: it needs {needed} of the chip's {there} ({parts})")
    for note in _note_lacking(question, target):
        print(printable(note), file=sys.stderr)
    if given.csv:
        text.save_csv(given.csv, list(first), records)
    if given.trace:
        question.costs.token(question.depths[-1], target).save_trace(given.trace)
    if given.roofline:
        question.costs.token(question.depths[-1], target).save_roofline(given.roofline)


def _evaluate(question: Question, point: "Point", memory_bytes: int) -> "tuple[Outcome, list[dict[str, Any]]]":
    """The outcome is of a token at the greatest depth."""
    from torch_npu.timing.result import Unrunnable
    from torch_npu.timing.sweep import Outcome

    try:
        records = _records(question, point.target, memory_bytes)
    except Unrunnable as error:
        return Outcome(point, note=str(error)), [{}]
    last = records[-1]
    note = f"It needs {with_unit(memory_bytes, 'B')}, and has {with_unit(point.target.dram_bytes, 'B')}." * (
        not last["fits"]
    )
    return Outcome(point, 1 / last["tokens_per_second"], last["joules_per_token"], note=note), records


def _sweep_table(question: Question, results: "list[tuple[Outcome, list[dict[str, Any]]]]", front: set[int]) -> str:
    lines = []
    for outcome, records in results:
        changes = " ".join(f"{key}={value}" for key, value in outcome.point.changes.items())
        for record in filter(None, records):
            is_first = record is records[0]
            point = [
                outcome.point.target.name,
                changes,
                "yes" if record["fits"] else "no",
                "*" * (id(outcome) in front),
            ]
            point.append(with_unit(record["first_token_seconds"], "s"))
            token = [f"{record['tokens_per_second']:,.2f}", with_unit(record["joules_per_token"], "J")]
            lines.append([*(cell * is_first for cell in point), f"{record['depth']:,}", *token])
    header = [
        "Target",
        "Settings",
        "Fits",
        "Front",
        f"Prompt of {question.prompt:,}",
        "Depth",
        "Tokens/s",
        "Energy/token",
    ]
    return table(header, lines, range(4, 8))


def sweep(given: argparse.Namespace, question: Question, points: "list[Point]") -> None:
    from tqdm import tqdm

    from torch_npu.timing import plots, text
    from torch_npu.timing import sweep as sweeps

    memory_bytes = question.costs.memory(question.prompt).total_bytes
    results = [_evaluate(question, point, memory_bytes) for point in tqdm(points, unit="point", leave=False)]
    outcomes = [outcome for outcome, _ in results]
    front = sweeps.pareto_front(outcomes)
    best, on_front = sweeps.least_energy(front, given.deadline), set(map(id, front))
    blank = dict.fromkeys(key for _, records in results for key in records[0])
    rows = [
        {"target": outcome.point.target.name, **outcome.point.changes, "clock_hz": outcome.point.target.clock_hz}
        | blank
        | record
        | {"pareto": id(outcome) in on_front, "least_energy": outcome is best, "note": outcome.note}
        | {"validation": targets.validation(outcome.point.target)}
        for outcome, records in results
        for record in records
    ]
    if given.csv:
        text.save_csv(given.csv, list(rows[0]), rows)
    notes = [f"npu: Left off the front on {each.point.target.name}: {each.note}" for each in outcomes if each.note]
    notes += [note for each in outcomes if each.seconds for note in _note_lacking(question, each.point.target)]
    for note in dict.fromkeys(notes):
        print(printable(note), file=sys.stderr)
    within = f" within {with_unit(given.deadline, 's')}" if given.deadline else ""
    if given.json:
        print(json.dumps({"modelled": True, "deadline_seconds": given.deadline, "points": rows}, indent=2))
    elif blank:
        print(f"{_heading(question)}. All figures are modelled.\n{_sweep_table(question, results, on_front)}")
        if best:
            chosen = " ".join(
                [best.point.target.name, *(f"{key}={value}" for key, value in best.point.changes.items())]
            )
            print(printable(f"Least energy for a token{within} at depth {question.depths[-1]:,}: {chosen}"))
    if not front:
        raise ValueError("no point both runs the model and has room for it")
    if given.plot:
        marks = {id(each): plots.Mark(each.point.target.name, *each.cost) for each in outcomes if not each.note}
        plots.save_pareto(
            given.plot, [*marks.values()], [marks[id(x)] for x in front], marks.get(id(best)), given.deadline
        )
    if best is None:
        raise ValueError(f"no point gives a token{within}. The fastest takes {with_unit(front[0].cost[0], 's')}.")
