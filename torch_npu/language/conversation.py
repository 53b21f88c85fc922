"""Turns of text with a loaded model: its chat template, sampling, and a cache that lasts from turn to turn."""

import datetime
import itertools
import json
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NoReturn

import numpy as np
import torch

from torch_npu.deploy.loaded_language import LoadedLanguageModel
from torch_npu.language import paths
from torch_npu.language.description import Text

if TYPE_CHECKING:
    from tokenizers import Tokenizer

_MAX_RENDERED_CHARACTERS = 64 << 20
_GENERATION_TAG = re.compile(r"(\{%-?\s*)(end)?generation(\s*-?%\})")


class Sampler:
    """A temperature of 0 takes the likeliest token. A ``top_k`` of 0 keeps them all."""

    def __init__(self, temperature: float, top_k: int, top_p: float, seed: int) -> None:
        self._temperature, self._top_k, self._top_p = temperature, top_k, top_p
        self._random = np.random.default_rng(seed)

    def __call__(self, logits: torch.Tensor) -> int:
        scores = logits.numpy()
        best = int(scores.argmax())
        if not np.isfinite(scores[best]):
            raise RuntimeError("The model's logits are not finite. Its weights may be damaged, or overflow its cache.")
        if self._temperature == 0:
            return best
        least = np.partition(scores, -self._top_k)[-self._top_k] if 0 < self._top_k < len(scores) else -np.inf
        tokens = np.flatnonzero(scores >= least)
        tokens = tokens[np.argsort(-scores[tokens], kind="stable")][: self._top_k or None]
        with np.errstate(over="ignore"):
            totals = np.exp((scores[tokens].astype(np.float64) - scores[best]) / self._temperature).cumsum()
        last = np.searchsorted(totals, self._top_p * totals[-1])
        return int(tokens[np.searchsorted(totals[:last], self._random.random() * totals[last], side="right")])


def render(text: Text, messages: list[dict[str, str]]) -> str:
    """The template comes from a file, so it runs in Jinja's sandbox. It is given what transformers gives it."""
    paths.require("jinja2")
    import jinja2.sandbox

    def refuse(message: str) -> NoReturn:
        raise jinja2.TemplateError(message)

    environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.globals |= {
        "raise_exception": refuse,
        "strftime_now": lambda form: datetime.datetime.now().strftime(form),
    }
    environment.filters["tojson"] = lambda value, **options: json.dumps(value, **{"ensure_ascii": False, **options})
    # These tags only mark the replies, for training.
    source = _GENERATION_TAG.sub(
        lambda tag: f"{tag[1]}{'endif' if tag[2] else 'if true'}{tag[3]}", text.chat_template or ""
    )
    pieces, size = [], 0
    try:
        template = environment.from_string(source)
        for piece in template.generate(text.special_tokens, messages=messages, add_generation_prompt=True):
            pieces.append(piece)
            if (size := size + len(piece)) > _MAX_RENDERED_CHARACTERS:
                refuse(f"it gives over {_MAX_RENDERED_CHARACTERS:,} characters")
    except Exception as error:  # A template can raise anything.
        raise ValueError(f"The model's chat template failed: {error}. Use --raw to go without it.") from None
    return "".join(pieces)


class _Decoder:
    """The text of the tokens after ``earlier``, on which it depends whether a word keeps its space."""

    def __init__(self, tokenizer: "Tokenizer", earlier: list[int]) -> None:
        from tokenizers.decoders import DecodeStream

        self._tokenizer, self._tokens, self._stream = tokenizer, list(earlier), DecodeStream(skip_special_tokens=True)
        # The stream holds back text that ends in U+FFFD, since that may be the start of a character.
        self._text = "".join(self._stream.step(tokenizer, token) or "" for token in earlier)
        self._given = len(tokenizer.decode(earlier))

    def step(self, token: int) -> str:
        self._tokens.append(token)
        self._text += self._stream.step(self._tokenizer, token) or ""
        piece = self._text[self._given :]
        self._given += len(piece)
        return piece

    def rest(self) -> str:
        return str(self._tokenizer.decode(self._tokens)[self._given :])


@dataclass
class Turn:
    """The times are of the model and the sampling alone."""

    depth: int = 0  # The tokens before the reply.
    prompt_tokens: int = 0  # Those of them that were not yet in the cache.
    prompt_seconds: float = 0
    steps: int = 0  # The reply's first token comes from the prompt, and each later one takes a step.
    step_seconds: float = 0
    end: Literal["stop", "limit", "context"] = "stop"


class Conversation:
    """Without a chat template, or if it ``is_raw``, each turn continues the text so far."""

    def __init__(self, model: LoadedLanguageModel, sample: Sampler, system: str | None, is_raw: bool) -> None:
        self._model, self._sample, self._tokenizer = model, sample, model.tokenizer
        assert model._description.text is not None
        self._text = model._description.text
        self.is_chat = bool(self._text.chat_template) and not is_raw
        if system is not None and not self.is_chat:
            raise ValueError(
                "A system message needs a chat template, and " + ("--raw is given" if is_raw else "the model has none")
            )
        self._messages = [] if system is None else [{"role": "system", "content": system}]
        self._tokens: list[int] = []  # All so far. The cache may lack the last.
        self.turn = Turn()

    def _with_prompt(self, prompt: str) -> list[int]:
        if not self.is_chat:
            return self._tokens + self._tokenizer.encode(prompt, add_special_tokens=not self._tokens).ids
        rendered = render(self._text, [*self._messages, {"role": "user", "content": prompt}])
        return list(self._tokenizer.encode(rendered, add_special_tokens=False).ids)

    def _catch_up(self, tokens: list[int]) -> torch.Tensor:
        """A template may rewrite earlier turns, so the cache keeps only what still agrees."""
        if not tokens:
            raise ValueError("The prompt is empty.")
        if len(tokens) > self._model.context:
            raise ValueError(
                f"The {'conversation' if self._tokens else 'prompt'} has {len(tokens):,} tokens, and the context holds "
                f"{self._model.context:,}. Compile the model with a larger --context."
            )
        pairs = zip(self._tokens[: self._model.length], tokens[:-1], strict=False)
        kept = sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))
        start = time.perf_counter()
        self._model.rewind(kept)
        logits: torch.Tensor = self._model(torch.tensor([tokens[kept:]]))
        self._tokens, self.turn = tokens, Turn(len(tokens), len(tokens) - kept, time.perf_counter() - start)
        return logits

    def reply(self, prompt: str, max_tokens: int | None) -> Iterator[str]:
        """The text as it comes. Then ``turn`` says how long it took, and why it ended."""
        token = self._sample(self._catch_up(self._with_prompt(prompt))[0])
        turn, pieces, decoder = self.turn, [], _Decoder(self._tokenizer, [] if self.is_chat else self._tokens)
        while token not in self._text.stop_tokens:
            self._tokens.append(token)
            pieces.append(decoder.step(token))
            yield pieces[-1]
            if len(pieces) == max_tokens or len(self._tokens) > self._model.context:
                turn.end = "limit" if len(pieces) == max_tokens else "context"
                break
            start = time.perf_counter()
            token = self._sample(self._model(torch.tensor([[token]]))[0])
            turn.steps, turn.step_seconds = turn.steps + 1, turn.step_seconds + time.perf_counter() - start
        if rest := decoder.rest():
            pieces.append(rest)
            yield rest
        self._messages += [{"role": "user", "content": prompt}, {"role": "assistant", "content": "".join(pieces)}]
