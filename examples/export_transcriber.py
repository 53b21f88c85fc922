"""Writes Whisper as one file that takes raw audio and gives tokens: the spectrogram, the encoder and the whole search.

    python export_transcriber.py FOLDER
    npu-run FOLDER/whisper.npu audio.npy

The audio is up to 30 seconds of English, as float32 samples at 16 kHz. Whisper's tokenizer turns the tokens to text.
"""

import sys
from pathlib import Path

import torch
import torch.nn.functional as F
import transformers
from torch import Tensor

import torch_npu

NAME = "openai/whisper-tiny"
SAMPLES = 30 * 16000
MOST_TOKENS = 128


class Transcriber(torch.nn.Module):
    def __init__(self, whisper: transformers.WhisperForConditionalGeneration) -> None:
        super().__init__()
        self.encoder, self.decoder, self.head = whisper.model.encoder, whisper.model.decoder, whisper.proj_out
        settings = whisper.generation_config
        self.heads, self.end = whisper.config.decoder_attention_heads, whisper.config.eos_token_id
        task = [settings.lang_to_id["<|en|>"], settings.task_to_id["transcribe"], settings.no_timestamps_token_id]
        self.prompt = torch.nn.Buffer(torch.tensor([settings.decoder_start_token_id, *task]))
        filters = transformers.WhisperFeatureExtractor.from_pretrained(NAME).mel_filters
        self.filters, self.window = (
            torch.nn.Buffer(torch.tensor(filters.T).float()),
            torch.nn.Buffer(torch.hann_window(400)),
        )
        # What is added to the logits: at the first token, and at the others.
        self.bans = torch.nn.Buffer(torch.zeros(2, whisper.config.vocab_size))
        self.bans[:, settings.suppress_tokens] = self.bans[0, settings.begin_suppress_tokens] = -torch.inf

    def spectrogram(self, audio: Tensor) -> Tensor:
        padded = F.pad(audio, (0, SAMPLES - audio.shape[0]))
        power = torch.stft(padded, 400, 160, window=self.window, return_complex=True)[:, :-1].abs().square()
        levels = (self.filters @ power).clamp(min=1e-10).log10()
        return (levels.maximum(levels.max() - 8) + 4) / 4

    def by_head(self, rows: Tensor) -> Tensor:
        return rows.unflatten(-1, (self.heads, -1)).transpose(1, 2)

    def attend(self, block: torch.nn.Module, x: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None) -> Tensor:
        mixed = F.scaled_dot_product_attention(*map(self.by_head, (block.q_proj(x), keys, values)), mask)
        return block.out_proj(mixed.transpose(1, 2).flatten(2))

    def forward(self, audio: Tensor) -> Tensor:
        sound = self.encoder(self.spectrogram(audio)[None]).last_hidden_state
        layers = self.decoder.layers
        heard = [(layer.encoder_attn.k_proj(sound), layer.encoder_attn.v_proj(sound)) for layer in layers]
        start = len(self.prompt)

        def goes_on(place: Tensor, tokens: Tensor, *caches: Tensor) -> Tensor:
            return ((place < MOST_TOKENS - 1) & (tokens[place] != self.end)).squeeze()

        def step(place: Tensor, tokens: Tensor, *caches: Tensor) -> tuple[Tensor, ...]:
            x = (self.decoder.embed_tokens(tokens[place]) + self.decoder.embed_positions.weight[place])[None]
            is_past, written = torch.arange(MOST_TOKENS)[None] <= place, []
            for layer, keys, values, pair in zip(layers, caches[::2], caches[1::2], heard, strict=True):
                own = layer.self_attn_layer_norm(x)
                written += [keys.index_copy(1, place, layer.self_attn.k_proj(own))]
                written += [values.index_copy(1, place, layer.self_attn.v_proj(own))]
                x = x + self.attend(layer.self_attn, own, *written[-2:], is_past)
                x = x + self.attend(layer.encoder_attn, layer.encoder_attn_layer_norm(x), *pair, None)
                x = x + layer.fc2(F.gelu(layer.fc1(layer.final_layer_norm(x))))
            logits = self.head(self.decoder.layer_norm(x))[0] + self.bans[(place >= start).long()]
            chosen = torch.where(place + 1 < start, tokens[place + 1], logits.argmax(1))
            return place + 1, tokens.index_copy(0, place + 1, chosen), *written

        tokens = F.pad(self.prompt, (0, MOST_TOKENS - start), value=self.end)
        caches = [torch.zeros(1, MOST_TOKENS, sound.shape[2]) for _ in range(2 * len(layers))]
        text = torch.while_loop(goes_on, step, (torch.zeros(1, dtype=torch.int64), tokens, *caches))[1][start:]
        return text[text != self.end]


def main(folder: Path) -> None:
    model = Transcriber(transformers.WhisperForConditionalGeneration.from_pretrained(NAME)).eval()
    length = torch.export.Dim("samples", max=SAMPLES)
    with torch.no_grad():
        program = torch.export.export(model, (torch.zeros(16000),), dynamic_shapes=[{0: length}])
    folder.mkdir(parents=True, exist_ok=True)
    torch_npu.export(program, folder / "whisper.npu")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "."))
