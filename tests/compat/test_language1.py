"""A frozen language model, which language1/make.py wrote, is read whole and gives the bits that it gave then."""

from pathlib import Path

import torch

import torch_npu
from torch_npu.language.conversation import Conversation, Sampler
from torch_npu.language.costs import Costs
from torch_npu.timing import targets

SAMPLE = Path(__file__).with_name("language1") / "letters.npu"


def test_the_sample_gives_its_old_bits():
    model = torch_npu.load(SAMPLE)
    for tokens, logits in torch.load(SAMPLE.with_suffix(".pt")):
        assert torch.equal(model(tokens), logits)
    assert (model.length, model.context, model.vocabulary) == (20, 24, 20)


def test_its_tokenizer_template_and_architecture_are_read():
    model = torch_npu.load(SAMPLE)
    chat = Conversation(model, Sampler(0, 0, 1, 0), None, is_raw=False)
    list(chat.reply("a b", 1))
    assert chat._tokens[:5] == [2, 4, 5, 1, 3]
    assert Costs(model._description).token(8, targets.resolve("edge-tpu")).seconds > 0
