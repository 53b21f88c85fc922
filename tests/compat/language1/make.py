"""Writes the sample of a language model beside it, with the bits of some runs. It is never made again."""

import tempfile
from pathlib import Path

import tokenizers
import torch
import transformers

import torch_npu

HERE = Path(__file__).parent
WORDS = ["<unk>", "<end>", "user", "bot", *"abcdefghijklmnop"]

torch.manual_seed(0)
sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2, "num_key_value_heads": 1}
config = transformers.LlamaConfig(vocab_size=20, num_hidden_layers=1, initializer_range=0.3, eos_token_id=1, **sizes)
words = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: index for index, word in enumerate(WORDS)}, "<unk>"))
words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
template = "{% for message in messages %}{{ message.role }} {{ message.content }} {{ eos_token }} {% endfor %}bot"
with tempfile.TemporaryDirectory() as folder:
    transformers.LlamaForCausalLM(config).save_pretrained(folder)
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="<end>", chat_template=template)
    tokenizer.save_pretrained(folder)
    torch_npu.export(folder, HERE / "letters.npu", context=24, weights="q4_1", cache="int8")
model = torch_npu.load(HERE / "letters.npu")
torch.save([(tokens, model(tokens)) for tokens in torch.randint(20, (1, 20)).split([17, 1, 2], 1)], HERE / "letters.pt")
