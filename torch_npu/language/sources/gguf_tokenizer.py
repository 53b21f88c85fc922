"""Builds a tokenizer from the vocabulary in a GGUF file."""

from collections.abc import Callable
from typing import Any

from gguf import TokenType
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

from torch_npu.language.description import Text

Lookup = Callable[..., Any]

# GGUF names the way in which text is cut into words, but does not hold it. These are the models' published patterns.
_CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|"
_SPACES = r"|\s*[\r\n]+|\s+(?!\S)|\s+"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_CASED = rf"[^\r\n\p{{L}}\p{{N}}]?(?:{_UPPER}*{_LOWER}+|{_UPPER}+{_LOWER}*)"
_LLAMA3 = _CONTRACTIONS + r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*" + _SPACES
_QWEN2 = _CONTRACTIONS + r"\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*" + _SPACES
_TEKKEN = _CASED + r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*" + _SPACES
_GPT4O = _CASED + r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*" + _SPACES
_LLAMA3_NAMES = ("llama3", "llama-v3", "llama-bpe")
_PATTERNS = {
    **dict.fromkeys(("gpt-2", "phi-2", "smollm"), ""),  # GPT-2's, which the library has.
    **dict.fromkeys((*_LLAMA3_NAMES, "smaug-bpe", "dbrx"), _LLAMA3),
    **dict.fromkeys(("qwen2", "deepseek-r1-qwen"), _QWEN2),
    "tekken": _TEKKEN,
    "gpt-4o": _GPT4O,
}
_ENDS_OF_TURNS = ("<|im_end|>", "<|eot_id|>", "<|end|>", "<end_of_turn>", "<|endoftext|>", "<|end_of_text|>")
_SPACE = "\N{LOWER ONE EIGHTH BLOCK}"


def _byte_level(lookup: Lookup, vocabulary: dict[str, int]) -> Tokenizer:
    name = lookup("tokenizer.ggml.pre", "gpt-2")
    if name not in _PATTERNS:
        raise ValueError(f"its pre-tokenizer is {name!r:.60}, and these are supported: {', '.join(_PATTERNS)}")
    pattern = _PATTERNS[name]
    merges = [tuple(merge.split(" ", 1)) for merge in lookup("tokenizer.ggml.merges")]
    tokenizer = Tokenizer(models.BPE(vocabulary, merges, ignore_merges=name in (*_LLAMA3_NAMES, "tekken")))
    steps: list[Any] = [pre_tokenizers.Digits(individual_digits=True)] * (name == "smollm")
    steps += [pre_tokenizers.Split(Regex(pattern), "isolated")] if pattern else []
    steps += [pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=not pattern)]
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
    tokenizer.decoder = decoders.ByteLevel()
    if pattern == _QWEN2:
        tokenizer.normalizer = normalizers.NFC()
    return tokenizer


def _sentence_pieces(lookup: Lookup, vocabulary: dict[str, int]) -> Tokenizer:
    """Of the neighbours that make a token, those whose token has the highest score are joined first."""
    scores = lookup("tokenizer.ggml.scores")
    merges = [
        (token[:cut], token[cut:])
        for token in sorted(vocabulary, key=lambda token: -scores[vocabulary[token]])
        for cut in range(1, len(token))
        if token[:cut] in vocabulary and token[cut:] in vocabulary
    ]
    unknown = "<unk>" if "<unk>" in vocabulary else None
    tokenizer = Tokenizer(models.BPE(vocabulary, merges, unk_token=unknown, fuse_unk=True, byte_fallback=True))
    prefixes = lookup("tokenizer.ggml.add_space_prefix", True)
    encoding: list[Any] = [normalizers.Prepend(_SPACE)] * prefixes + [normalizers.Replace(" ", _SPACE)]
    decoding: list[Any] = [decoders.Replace(_SPACE, " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.normalizer = normalizers.Sequence(encoding)
    tokenizer.decoder = decoders.Sequence(decoding + [decoders.Strip(" ", 1, 0)] * prefixes)
    return tokenizer


def _build(lookup: Lookup) -> Text:
    kind = lookup("tokenizer.ggml.model", "none")
    if kind not in ("gpt2", "llama"):
        is_absent = kind in ("none", "no_vocab")
        raise ValueError("it has no tokenizer" if is_absent else f"its tokenizer, {kind!r:.60}, is not supported")
    tokens = lookup("tokenizer.ggml.tokens")
    vocabulary = {token: index for index, token in enumerate(tokens)}
    tokenizer = (_byte_level if kind == "gpt2" else _sentence_pieces)(lookup, vocabulary)
    added = {TokenType.CONTROL: True, TokenType.UNKNOWN: True, TokenType.USER_DEFINED: False}
    sorts = zip(tokens, lookup("tokenizer.ggml.token_type", []), strict=False)
    tokenizer.add_tokens([AddedToken(x, normalized=False, special=added[sort]) for x, sort in sorts if sort in added])
    ids = {name: lookup(f"tokenizer.ggml.{name}_token_id", -1) for name in ("bos", "eos", "eot", "eom")}
    ids = {name: index for name, index in ids.items() if 0 <= index < len(tokens)}
    begins = kind == "llama" or lookup("tokenizer.ggml.pre", "") in (*_LLAMA3_NAMES, "tekken")
    if "bos" in ids and lookup("tokenizer.ggml.add_bos_token", begins):
        first = {"id": "first", "ids": [ids["bos"]], "tokens": [tokens[ids["bos"]]]}
        tokenizer.post_processor = processors.TemplateProcessing(single="first $A", special_tokens=[first])
    stops = {index for name, index in ids.items() if name != "bos"}
    stops |= {vocabulary[token] for token in _ENDS_OF_TURNS if token in vocabulary}
    named = {f"{name}_token": tokens[ids[name]] for name in ("bos", "eos") if name in ids}
    return Text(Text.pack(tokenizer), lookup("tokenizer.chat_template", None), named, sorted(stops))


def read(lookup: Lookup) -> Text:
    """``lookup(key, default)`` gives metadata. Raises ``ValueError`` with the reason if there can be no tokenizer."""
    try:
        return _build(lookup)
    except Exception as error:  # The library raises nothing narrower.
        if type(error) is ValueError:
            raise
        raise ValueError(f"its tokenizer is malformed: {error!s:.200}") from None
