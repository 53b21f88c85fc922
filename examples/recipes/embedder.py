"""MiniLM, from tokens to the embedding of a sentence, quantised for each chip and run from C."""

from pydoc_data.topics import topics

import recipe
import torch
import torch.nn.functional as F
import transformers

NAME = "sentence-transformers/all-MiniLM-L6-v2"
TOKENS = 64


class Embedder(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder = transformers.AutoModel.from_pretrained(NAME)

    def forward(self, tokens: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        return F.normalize((self.encoder(tokens, mask).last_hidden_state * mask[..., None]).sum(1))


@torch.no_grad()
def main(chips: list[str]) -> None:
    model, tokenizer = Embedder().eval(), transformers.AutoTokenizer.from_pretrained(NAME)
    sentences = sorted({each for each in " ".join(" ".join(topics.values()).split()).split(". ") if len(each) > 30})
    batch = tokenizer(
        sentences[::10][:160], padding="max_length", truncation=True, max_length=TOKENS, return_tensors="pt"
    )
    inputs = list(zip(batch.input_ids.split(1), batch.attention_mask.split(1), strict=True))
    samples, tests = inputs[::5], [each for place, each in enumerate(inputs) if place % 5]
    expected = torch.cat([model(*each) for each in tests])

    def accuracy(printed: bytes) -> dict[str, float]:
        cosines = F.cosine_similarity(
            torch.frombuffer(bytearray(printed), dtype=torch.float32).view_as(expected), expected
        )
        return {"Mean cosine": cosines.mean().item(), "Least cosine": cosines.min().item()}

    found = recipe.report(chips, {"forward": recipe.Entry(model, samples)}, "run_each.c", tests, accuracy)
    assert all(each["Mean cosine"] >= 0.99 for each in found)


if __name__ == "__main__":
    main(recipe.chosen_chips(__doc__))
