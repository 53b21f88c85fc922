"""Prints the table of docs/results/tensorflow.md: Keras models on the NPU, and in TensorFlow on the CPU."""

import argparse
import statistics
import time

import keras
import numpy as np
import tensorflow as tf
from contenders import THREADS, seconds_of
from keras import layers
from tables import print_table

import torch_npu.tensorflow

REST_SECONDS = 0.05  # For the last runtime's threads to stop spinning.


def application(make):
    """The norms are given true statistics. Otherwise the input would fade out, and any result would agree."""
    model = make(weights=None, classifier_activation=None)
    for layer in model.layers:
        layer.momentum = 0.0
    model(tf.random.normal([4, 224, 224, 3]), training=True)
    return model, tf.random.normal([1, 224, 224, 3])


def transformer():
    ids = keras.Input((None,), dtype="int32")
    x = layers.Embedding(8000, 256)(ids)
    for _ in range(4):
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(4, 64)(x, x))
        x = layers.LayerNormalization()(x + layers.Dense(256)(layers.Dense(1024, "gelu")(x)))
    return keras.Model(ids, x), tf.random.uniform([1, 128], 0, 8000, tf.int32)


MODELS = {
    "MobileNetV2": lambda: application(keras.applications.MobileNetV2),
    "ResNet-50": lambda: application(keras.applications.ResNet50),
    "Transformer, 4 layers of 256, 128 tokens": transformer,
}


def prepare(make):
    keras.utils.set_random_seed(0)
    model, x = make()
    functions = [tf.function(model), tf.function(model, jit_compile=True), torch_npu.tensorflow.compile(model)]
    runs = [lambda function=function: function(x).numpy() for function in functions]
    with torch_npu.fallback_policy("error"):
        expected, _, actual = (run() for run in runs)
    error = np.abs(actual - expected).max() / np.abs(expected).max()
    assert error < 1e-3, error
    return runs, error


def turn(run):
    time.sleep(REST_SECONDS)
    return min(seconds_of(run) for _ in range(3))


def measure(prepared, rounds):
    rows = []
    for name, (runs, error) in prepared.items():
        turns = [[turn(run) for run in runs] for _ in range(rounds)]
        traced, xla, ours = map(statistics.median, zip(*turns, strict=True))
        times = (f"{seconds * 1e3:.1f}" for seconds in (traced, xla, ours))
        rows.append([name, *times, f"{ours / traced:.2f}", f"{error:.0e}"])
    print_table(
        "Keras models, in ms", ["Model", "`tf.function`", "With XLA", "NPU", "NPU / `tf.function`", "Error"], rows
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    rounds = parser.parse_args().rounds
    tf.config.threading.set_intra_op_parallelism_threads(THREADS)
    measure({name: prepare(make) for name, make in MODELS.items()}, rounds)
