"""``npu generate``, and ``npu compile`` of a language model."""

import argparse
import math
import os
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from torch_npu._text.tables import printable
from torch_npu._text.units import with_unit
from torch_npu.deploy import api
from torch_npu.deploy.loaded_language import LoadedLanguageModel
from torch_npu.language import paths
from torch_npu.timing import targets

if TYPE_CHECKING:
    from torch_npu._C import timing
    from torch_npu.language.conversation import Turn

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def token_count(text: str) -> int:
    """As people write a context: 4096, 4,096 or 4k."""
    parts = re.fullmatch(r"(\d{1,9}|\d{1,3}(?:[,_]\d{3}){1,2}) ?(k?)", text.strip(), re.IGNORECASE | re.ASCII)
    if parts is None:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of tokens, such as 4096 or 4k")
    return int(re.sub("[,_]", "", parts[1])) * (1024 if parts[2] else 1)


def add_model_options(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    group = parser.add_argument_group("for a language model")
    group.add_argument(
        "--context", type=token_count, metavar="N", help="the tokens that its cache holds (default: 4096)"
    )
    described = "float32, float16, bfloat16, int8 (q8_0), int4 (q4_0), q4_1, q5_0, q5_1 or mxfp4 (default: as stored)"
    group.add_argument("--weights", metavar="TYPE", help=described)
    group.add_argument("--cache", metavar="TYPE", help="float16, int8 or float32 (default: float16, or as the weights)")
    return group


def add_commands(command: Callable[..., argparse.ArgumentParser], compiling: argparse.ArgumentParser) -> None:
    add_model_options(compiling)
    parser = command("generate", generate, "continue a prompt, or chat, with a compiled language model")
    parser.add_argument("model", metavar="MODEL.npu")
    parser.add_argument("prompts", metavar="PROMPT", nargs="*", help="each is a turn (default: each line of the input)")
    parser.add_argument("--system", metavar="TEXT", help="a system message for the chat template")
    parser.add_argument("--raw", action="store_true", help="continue the text, with no chat template")
    parser.add_argument("--max-tokens", type=token_count, metavar="N", help="of each reply (default: no limit)")
    parser.add_argument("--target", help="for the modelled figures (default: TORCH_NPU_TARGET)")
    sampling = parser.add_argument_group("sampling", "With none of these, it takes the likeliest token.")
    sampling.add_argument("--temperature", type=float, metavar="T", help="default: 0.8")
    sampling.add_argument("--top-k", type=int, metavar="K", help="keep the K likeliest, or all for 0 (default: 40)")
    sampling.add_argument("--top-p", type=float, metavar="P", help="keep this share of the probability (default: 0.95)")
    sampling.add_argument("--seed", type=int, metavar="N", help="the same seed gives the same text (default: 0)")


def _default_output(source: str) -> Path:
    path = Path(source)
    if paths.is_hub_name(source):
        return Path(f"{path.name}.npu")
    if paths.is_gguf(path):
        return path.with_suffix(".npu")
    return Path(f"{os.path.abspath(path if path.is_dir() else path.parent)}.npu")


def compile_if_model(settings: argparse.Namespace) -> bool:
    if not paths.is_language_model(settings.program):
        if (settings.context, settings.weights, settings.cache) != (None, None, None):
            if not os.path.exists(settings.program):
                raise ValueError(f"there is no file or folder {settings.program}")
            raise ValueError("--context, --weights and --cache are for a GGUF file, or a folder with a config.json")
        return False
    if settings.dim or settings.dump_dir or settings.check:
        raise ValueError("--dim, --dump-dir and --check are for an .onnx file")
    from torch_npu.language.compilation import write

    target = Path(settings.output or _default_output(settings.program))
    source_map = not settings.no_source_map
    model = write(settings.program, target, source_map, settings.context, settings.weights, settings.cache)
    print(f"Wrote {target}, {target.stat().st_size:,} bytes, with a context of {model.context:,} tokens")
    if model.text is None:
        print(printable(f"npu: The model takes only token IDs, because {model.no_text_reason}."), file=sys.stderr)
    return True


def _sampling(settings: argparse.Namespace) -> tuple[float, int, float, int]:
    given = settings.temperature, settings.top_k, settings.top_p, settings.seed
    defaults = 0.8 * any(value is not None for value in given), 40, 0.95, 0
    temperature, top_k, top_p, seed = (
        usual if value is None else value for value, usual in zip(given, defaults, strict=True)
    )
    if not 0 <= temperature < math.inf or top_k < 0 or seed < 0:
        raise ValueError("--temperature, --top-k and --seed must be finite numbers from 0 up")
    if not 0 < top_p <= 1:
        raise ValueError("--top-p must be above 0, and at most 1")
    return temperature, int(top_k), top_p, int(seed)


def _typed_lines() -> Iterator[str]:
    has_given = False
    while True:
        if sys.stdin.isatty():
            print("> ", end="", file=sys.stderr, flush=True)
        if not (line := sys.stdin.readline()):
            if has_given or sys.stdin.isatty():
                return
            raise ValueError("there is no prompt. Give one after the model, or on the standard input.")
        if line.strip():
            has_given = True
            yield line.rstrip("\r\n")


def _report(turn: "Turn", model: LoadedLanguageModel, target: "timing.Target") -> Iterator[str]:
    from torch_npu.language.costs import Costs
    from torch_npu.timing.result import Unrunnable

    speed = f", then {turn.steps / turn.step_seconds:.1f} tokens/s over {turn.steps:,}" if turn.steps else ""
    yield f"Wall clock: {turn.prompt_tokens:,} prompt tokens in {with_unit(turn.prompt_seconds, 's')}{speed}"
    depth = min(turn.depth + turn.steps // 2, model.context - 1)
    try:
        token = Costs(model._description).token(depth, target)
    except Unrunnable as error:
        yield f"Not modelled: {error}"
    else:
        figures = f"{1 / token.seconds:.1f} tokens/s and {with_unit(token.energy_joules, 'J')} per token"
        yield f"Modelled on {target.name}: {figures}, at depth {depth:,}"


def generate(settings: argparse.Namespace) -> None:
    from torch_npu.language.conversation import Conversation, Sampler

    sampler, target = Sampler(*_sampling(settings)), targets.resolve(settings.target)
    if settings.max_tokens == 0:
        raise ValueError("--max-tokens must be at least 1")
    if paths.is_gguf(Path(settings.model)) or os.path.isdir(settings.model) or paths.is_hub_name(settings.model):
        raise ValueError(
            f"{settings.model} is not a .npu file. Make one with: npu compile {settings.model} -o model.npu"
        )
    model = api.load(settings.model)
    if not isinstance(model, LoadedLanguageModel):
        raise ValueError(f"{settings.model} was not compiled from a GGUF file or a transformers language model")
    conversation = Conversation(model, sampler, settings.system, settings.raw)
    try:
        for prompt in settings.prompts or _typed_lines():
            prompt.encode()  # Refuses bytes that were not text.
            for piece in conversation.reply(prompt, settings.max_tokens):
                print(_CONTROLS.sub("", piece) if sys.stdout.isatty() else piece, end="", flush=True)
            print(flush=True)
            for line in _report(conversation.turn, model, target):
                print(printable(line), file=sys.stderr)
            if conversation.turn.end == "context":
                raise ValueError(
                    f"Stopped, because the context of {model.context:,} tokens is full. "
                    "Compile the model with a larger --context."
                )
    except KeyboardInterrupt:
        print(flush=True)
        raise SystemExit(130) from None
