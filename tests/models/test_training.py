"""Unchanged training scripts, with no fallback."""

import pytest
import sklearn.datasets
import sklearn.model_selection
import torch
import transformers
from torch import nn

import torch_npu

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
THINGS = ["film", "meal", "book", "hotel", "song", "game", "trip", "show"]
VERDICTS = [["awful", "dull", "a waste of time", "really bad"], ["great", "lovely", "a joy from the start", "so good"]]


@pytest.fixture(autouse=True)
def no_fallback():
    with torch_npu.fallback_policy("error"):
        yield


def test_cnn_learns_handwritten_digits():
    digits = sklearn.datasets.load_digits()
    parts = sklearn.model_selection.train_test_split(digits.images[:, None] / 16, digits.target, random_state=0)
    images, held_images, labels, held_labels = (torch.tensor(part).to("npu") for part in parts)
    model = nn.Sequential(
        nn.Conv2d(1, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2),
        nn.Conv2d(16, 32, 3, padding=1), nn.ReLU(), nn.Flatten(), nn.Dropout(0.2), nn.Linear(512, 10),
    ).to("npu")  # fmt: skip
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    for _ in range(10):
        for batch in torch.randperm(len(images), device="npu").split(64):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images[batch].float()), labels[batch]).backward()
            optimizer.step()
    assert model.eval()(held_images.float()).argmax(1).eq(held_labels).float().mean() >= 0.95


def fine_tune(folder, dropout, resume=None, **settings):
    """The loss of each of 20 steps, and the trainer."""
    transformers.set_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(MINILM)
    rates = {"hidden_dropout_prob": dropout, "attention_probs_dropout_prob": dropout}
    model = transformers.AutoModelForSequenceClassification.from_pretrained(MINILM, **rates)
    reviews = [
        {**tokenizer(f"The {thing} was {verdict}."), "label": label}
        for thing in THINGS
        for label, verdicts in enumerate(VERDICTS)
        for verdict in verdicts
    ]
    arguments = transformers.TrainingArguments(
        folder, max_steps=20, learning_rate=1e-4, logging_steps=1, report_to=[], disable_tqdm=True, **settings
    )
    trainer = transformers.Trainer(
        model, arguments, train_dataset=reviews, eval_dataset=reviews, processing_class=tokenizer
    )
    trainer.train(resume_from_checkpoint=resume)
    return torch.tensor([entry["loss"] for entry in trainer.state.log_history if "loss" in entry]), trainer


def test_trainer_follows_the_cpus_losses(tmp_path):
    expected, _ = fine_tune(tmp_path, 0.0, use_cpu=True, save_strategy="no")
    actual, trainer = fine_tune(tmp_path, 0.0, save_strategy="no")
    assert (trainer.model.device.type, len(actual)) == ("npu", 20)
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-3)


@pytest.mark.parametrize("precision", [{}, {"bf16": True}, {"fp16": True}], ids=["fp32", "bf16", "fp16"])
def test_trainer_learns_and_resumes_to_the_same_losses(tmp_path, precision):
    losses, trainer = fine_tune(tmp_path, 0.1, save_steps=10, **precision)
    assert trainer.model.device.type == "npu"
    assert trainer.evaluate()["eval_loss"] < 0.8 * losses[0]
    resumed, _ = fine_tune(tmp_path, 0.1, str(tmp_path / "checkpoint-10"), save_strategy="no", **precision)
    assert resumed.tolist() == losses.tolist()
