"""Whisper, from a spectrogram to tokens, quantised for each chip and run from C. A Piper voice speaks the sentences."""

# ruff: noqa: RUF001 (Phonemes have letters of their own.)
import difflib
import json
import re
from pathlib import Path

import huggingface_hub
import numpy as np
import onnxruntime
import recipe
import torch
import torch.nn.functional as F
import transformers

NAME = "openai/whisper-tiny"
VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
PROMPT, END_OF_TEXT, TOKENS = [50258, 50259, 50359, 50363], 50257, 24
# Each sentence with its phonemes. The first three calibrate.
SENTENCES = {
    "The train leaves the station at noon.": "ðə tɹˈeɪn lˈiːvz ðə stˈeɪʃən æt nˈuːn.",
    "Please bring some bread and cheese for lunch.": "plˈiːz bɹˈɪŋ sˌʌm bɹˈɛd ænd tʃˈiːz fɔːɹ lˈʌntʃ.",
    "My sister works in a small shop near the river.": "maɪ sˈɪstɚ wˈɜːks ɪn ɐ smˈɔːl ʃˈɑːp nˌɪɹ ðə ɹˈɪvɚ.",
    "The weather will be cold and windy tomorrow.": "ðə wˈɛðɚ wɪl biː kˈoʊld ænd wˈɪndi təmˈɑːɹoʊ.",
    "Turn off the lights in the kitchen.": "tˈɜːn ˈɔf ðə lˈaɪts ɪnðə kˈɪtʃən.",
    "She found an old book under the table.": "ʃiː fˈaʊnd ɐn ˈoʊld bˈʊk ˌʌndɚ ðə tˈeɪbəl.",
    "We should mend the roof before the winter comes.": "wiː ʃˌʊd mˈɛnd ðə ɹˈuːf bᵻfˌoːɹ ðə wˈɪntɚ kˈʌmz.",
}


class Encoder(torch.nn.Module):
    def __init__(self, whisper: transformers.WhisperModel) -> None:
        super().__init__()
        self.encoder = whisper.encoder

    def forward(self, spectrogram: torch.Tensor) -> torch.Tensor:
        return self.encoder(spectrogram).last_hidden_state


class Decoder(torch.nn.Module):
    """It keeps no cache, so each step costs the same."""

    def __init__(self, whisper: transformers.WhisperModel) -> None:
        super().__init__()
        self.decoder = whisper.decoder

    def forward(self, audio: torch.Tensor, tokens: torch.Tensor, place: torch.Tensor) -> torch.Tensor:
        states = self.decoder(tokens, encoder_hidden_states=audio, use_cache=False).last_hidden_state
        return F.linear(states[0].index_select(0, place), self.decoder.embed_tokens.weight)


def spectrograms() -> list[torch.Tensor]:
    voice = onnxruntime.InferenceSession(huggingface_hub.hf_hub_download(*VOICE))
    settings = json.loads(Path(huggingface_hub.hf_hub_download(VOICE[0], VOICE[1] + ".json")).read_bytes())
    extractor, codes, found = transformers.WhisperFeatureExtractor.from_pretrained(NAME), settings["phoneme_id_map"], []
    for phonemes in SENTENCES.values():
        ids = np.array([[code for each in f"^_{'_'.join(phonemes)}_$" for code in codes[each]]])
        without_noise = np.array([0, 1, 0], np.float32)
        (wave,) = voice.run(None, {"input": ids, "input_lengths": np.array([ids.size]), "scales": without_noise})
        ratio = extractor.sampling_rate / settings["audio"]["sample_rate"]
        wave = F.interpolate(torch.tensor(wave).view(1, 1, -1), scale_factor=ratio, mode="linear").flatten()
        found.append(extractor(wave.numpy(), sampling_rate=extractor.sampling_rate, return_tensors="pt").input_features)
    return found


def words(text: str) -> list[str]:
    return re.findall(r"\w+", text.lower())


@torch.no_grad()
def main(chips: list[str]) -> None:
    whisper, tokenizer = (
        transformers.WhisperModel.from_pretrained(NAME),
        transformers.AutoTokenizer.from_pretrained(NAME),
    )
    encoder, texts, heard = Encoder(whisper).eval(), list(SENTENCES), [(each,) for each in spectrograms()]
    steps = []
    for text, inputs in zip(texts[:3], heard, strict=False):
        audio, tokens = encoder(*inputs), PROMPT + tokenizer.encode(" " + text, add_special_tokens=False)
        for place in range(len(PROMPT) - 1, len(tokens), 3):
            known = tokens[: place + 1] + [END_OF_TEXT] * (TOKENS - place - 1)
            steps.append((audio, torch.tensor([known]), torch.tensor([place])))

    def accuracy(printed: bytes) -> dict[str, float]:
        said = [word for text in texts[3:] for word in words(text)]
        written = [
            word for line in printed.splitlines() for word in words(tokenizer.decode(list(map(int, line.split()))))
        ]
        edits = difflib.SequenceMatcher(a=said, b=written, autojunk=False).get_opcodes()
        return {"Wrong words": sum(max(j - i, m - k) for kind, i, j, k, m in edits if kind != "equal"), "Of": len(said)}

    entries = {"encode": recipe.Entry(encoder, heard[:3]), "decode": recipe.Entry(Decoder(whisper), steps)}
    found = recipe.report(chips, entries, "transcribe.c", heard[3:], accuracy)
    assert all(each["Wrong words"] <= 0.1 * each["Of"] for each in found)


if __name__ == "__main__":
    main(recipe.chosen_chips(__doc__))
