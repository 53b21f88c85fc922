"""Text from pretrained SmolLM2, by `npu generate` and by the C example."""

import io
import json
import subprocess
import sys
from pathlib import Path

import gguf
import numpy as np
import pytest
import torch
import transformers

import torch_npu
from torch_npu.language.conversation import Conversation, Sampler, render
from torch_npu.language.description import Text

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SAMPLE = "Hello  wörld, it's 12345 o'clock!\n\n\t日本語 🙂<|im_end|> end "


@pytest.fixture(scope="module")
def tokenizer():
    return transformers.AutoTokenizer.from_pretrained(MODEL)


@pytest.fixture(scope="module")
def smollm(tmp_path_factory):
    path = tmp_path_factory.mktemp("smollm") / "smollm.npu"
    torch_npu.export(MODEL, path, context=128, weights="int8")
    return path


def test_float32_gives_transformers_greedy_text(tokenizer, npu, tmp_path):
    reference = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    question = "Write a long story about a lighthouse."
    chat = tokenizer.apply_chat_template(
        [{"role": "user", "content": question}], add_generation_prompt=True, return_tensors="pt"
    )
    expected = reference.generate(**chat, max_new_tokens=100, do_sample=False)[0, chat["input_ids"].shape[1] :]
    assert len(expected) == 100
    assert npu("compile", MODEL, "--weights", "float32", "--context", "256", "-o", tmp_path / "m.npu")[0] == 0
    status, text, figures = npu("generate", tmp_path / "m.npu", question, "--max-tokens", "100")
    assert (status, text) == (0, tokenizer.decode(expected) + "\n")
    assert "tokens/s over 99" in figures
    assert "J per token" in figures.partition("Modelled on default")[2]


def test_a_seed_decides_the_text(smollm, npu):
    texts = [npu("generate", smollm, "Once upon", "--raw", "--max-tokens", 20, "--seed", seed)[1] for seed in (1, 1, 2)]
    assert texts[0] == texts[1] != texts[2]


def test_the_sampler_follows_the_probabilities_that_it_keeps():
    logits = torch.tensor([0.1, 0.5, 0.05, 0.35]).log()
    for settings, expected in [
        ((1, 0, 1), [0.1, 0.5, 0.05, 0.35]),
        ((1, 2, 1), [0, 0.588, 0, 0.412]),
        ((1, 0, 0.9), [0.105, 0.526, 0, 0.368]),
        ((0.5, 0, 1), [0.026, 0.649, 0.006, 0.318]),
        ((1e-320, 0, 1), [0, 1, 0, 0]),
    ]:
        sample = Sampler(*settings, seed=0)
        shares = np.bincount([sample(logits) for _ in range(2000)], minlength=4) / 2000
        np.testing.assert_allclose(shares, expected, atol=0.03)


def test_a_later_turn_reuses_the_cache_and_sees_what_a_fresh_one_would(smollm, tokenizer):
    model = torch_npu.load(smollm)
    chat = Conversation(model, Sampler(0, 0, 1, 0), "Be brief.", is_raw=False)
    first = "".join(chat.reply("My name is Ada.", 12))
    second = next(chat.reply("What is my name?", 1))
    assert chat.turn.prompt_tokens < 20 < chat.turn.depth
    turns = [("system", "Be brief."), ("user", "My name is Ada."), ("assistant", first), ("user", "What is my name?")]
    messages = [{"role": role, "content": content} for role, content in turns]
    tokens = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")["input_ids"]
    assert chat._tokens[:-1] == tokens[0].tolist()
    model.reset()
    assert tokenizer.decode(model(tokens).argmax()) == second


def test_turns_come_from_the_input_if_there_is_no_prompt(smollm, npu, monkeypatch):
    expected = npu("generate", smollm, "--max-tokens", 6, "Hi", "--top-k", 1, "Name a fruit.")[1]
    monkeypatch.setattr(sys, "stdin", io.StringIO("Hi\r\n\nName a fruit."))
    assert npu("generate", smollm, "--max-tokens", 6)[1] == expected
    assert "there is no prompt" in npu("generate", smollm)[0]


@pytest.mark.parametrize(("prompt", "cut"), [("a \ufffd", 0), ("a", 1)])
def test_a_reply_has_all_of_its_own_text_and_none_of_the_prompt(smollm, tokenizer, prompt, cut):
    tokens = tokenizer.encode(" b \N{MELTING FACE}")
    tokens = tokens[: len(tokens) - cut]
    chosen = iter(tokens)
    conversation = Conversation(torch_npu.load(smollm), lambda _: next(chosen), None, is_raw=True)
    assert "".join(conversation.reply(prompt, len(tokens))) == tokenizer.decode(tokens)


def test_the_end_of_the_context_is_a_clear_stop(smollm, npu):
    status, text, _ = npu("generate", smollm, "1 2 3 " * 20, "--raw")
    assert "the context of 128 tokens is full" in status
    assert text.strip()
    assert "The prompt has 180 tokens" in npu("generate", smollm, "1 2 3 " * 30, "--raw")[0]
    assert "empty" in npu("generate", smollm, "", "--raw")[0]
    assert "--top-p" in npu("generate", smollm, "Hi", "--top-p", "0")[0]


def test_a_template_cannot_leave_its_sandbox():
    with pytest.raises(ValueError, match="chat template failed"):
        render(Text("", "{{ messages.__class__.__mro__[1].__subclasses__() }}", {}, []), [])
    assert render(Text("", "{%- generation %}{{ eos_token }}{% endgeneration -%}", {"eos_token": "."}, []), []) == "."


def test_a_gguf_vocabulary_of_byte_pairs_gives_transformers_tokens(tokenizer, tiny, write_gguf, compiled):
    def add_vocabulary(writer):
        merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre("smollm")
        writer.add_token_list(tokenizer.convert_ids_to_tokens(range(len(tokenizer))))
        writer.add_token_types([3 if token in tokenizer.added_tokens_decoder else 1 for token in range(len(tokenizer))])
        writer.add_token_merges([" ".join(pair) for pair in merges])

    ours = compiled(write_gguf(tiny(), change=add_vocabulary)).tokenizer
    assert ours.encode(SAMPLE).ids == tokenizer.encode(SAMPLE)
    assert ours.decode(ours.encode(SAMPLE).ids, skip_special_tokens=False) == SAMPLE


def test_a_gguf_vocabulary_of_sentence_pieces_joins_by_score(tiny, write_gguf, compiled):
    pieces = {"▁": -9, "a": -9, "b": -9, "c": -9, "ab": -2, "bc": -1, "▁a": -3}
    sorts = gguf.TokenType

    def add_vocabulary(writer):
        writer.add_tokenizer_model("llama")
        writer.add_token_list(["<unk>", "<s>", "<0xC3>", "<0xA9>", *pieces])
        writer.add_token_scores([0.0] * 4 + [float(score) for score in pieces.values()])
        writer.add_token_types([sorts.UNKNOWN, sorts.CONTROL, sorts.BYTE, sorts.BYTE] + [sorts.NORMAL] * len(pieces))
        writer.add_bos_token_id(1)

    ours = compiled(write_gguf(tiny(), change=add_vocabulary)).tokenizer
    assert ours.encode("abc abé").tokens == ["<s>", "▁a", "bc", "▁", "ab", "<0xC3>", "<0xA9>"]
    assert ours.decode(ours.encode("abc abé").ids) == "abc abé"


def test_a_model_with_an_unknown_tokenizer_still_takes_token_ids(tiny, write_gguf, npu, tmp_path):
    status, _, note = npu("compile", write_gguf(tiny(), change=lambda writer: writer.add_tokenizer_model("rwkv")))
    assert status == 0
    assert "its tokenizer, 'rwkv', is not supported" in note
    assert "takes only token IDs" in npu("generate", tmp_path / "model.npu", "Hi")[0]
    assert "npu compile" in npu("generate", tmp_path / "model.gguf", "Hi")[0]
    assert torch_npu.load(tmp_path / "model.npu")(torch.tensor([[1]])).shape == (1, 101)


def test_the_c_example_gives_pythons_tokens_and_stops_clearly(smollm, tokenizer, tmp_path):
    sdk, source = Path(torch_npu.__file__).parent / "sdk", Path(__file__).parents[2] / "examples" / "generate.c"
    linking = [f"-I{sdk}/include", f"-L{sdk}/lib", f"-Wl,-rpath,{sdk}/lib", "-lnpu"]
    subprocess.run(["cc", source, "-o", tmp_path / "generate", *linking], check=True)

    def generate(*numbers):
        return subprocess.run([tmp_path / "generate", smollm, *map(str, numbers)], capture_output=True, text=True)

    model, prompt = torch_npu.load(smollm), tokenizer.encode("The capital of France is")
    expected = [model(torch.tensor([prompt])).argmax().item()]
    while len(expected) < 8:
        expected.append(model(torch.tensor([expected[-1:]])).argmax().item())
    assert list(map(int, generate(8, *prompt).stdout.split())) == expected
    assert "must be in the vocabulary" in generate(8, 1, 49152).stderr
    full = generate(8, *[5] * 126)
    assert (full.returncode, len(full.stdout.split())) == (1, 3)
    assert "context, which holds 128" in full.stderr
