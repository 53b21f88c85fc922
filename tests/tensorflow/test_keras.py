"""Keras's layers and applications, compiled and from a SavedModel."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch
from keras import layers

import torch_npu

ACTIVATIONS = "celu elu exponential gelu glu hard_sigmoid hard_silu leaky_relu log_softmax mish relu relu6 selu sigmoid"
ACTIVATIONS += " silu softmax softplus softsign tanh"


def randomised(model):
    """Fresh biases and norms would hide a mistake in them."""
    generator = np.random.default_rng(0)
    for weight in model.weights:
        if len(weight.shape) == 1:
            is_scale = weight.name in ("gamma", "moving_variance", "scale")
            weight.assign(
                generator.uniform(0.6, 1.4, weight.shape) if is_scale else generator.normal(0, 0.1, weight.shape)
            )
    return model


def side_by_side(shape, make, dtype="float32"):
    keras.utils.set_random_seed(0)
    x = keras.Input(shape, dtype=dtype, name="x")
    return randomised(keras.Model(x, {f"y{index:02}": y for index, y in enumerate(make(x))}))


def dense_layers(x):
    yield from (layers.Activation(name)(x) for name in ACTIVATIONS.split())
    yield keras.activations.gelu(x, approximate=True)
    yield from (layers.Dense(5, "gelu")(x), layers.PReLU()(x), layers.ReLU(2, 0.1, 0.5)(x), layers.Dropout(0.5)(x))
    yield from (
        norm(x) for norm in (layers.LayerNormalization(), layers.BatchNormalization(), layers.RMSNormalization())
    )
    yield from (layers.UnitNormalization()(x), layers.Normalization(mean=1, variance=2)(x), layers.Rescaling(2, 1)(x))
    yield from (
        join()([x, -x]) for join in (layers.Add, layers.Multiply, layers.Average, layers.Maximum, layers.Concatenate)
    )
    yield from (layers.Dot(-1)([x, x]), layers.RepeatVector(2)(x), layers.Reshape((2, -1))(x))


def image_layers(x):
    yield from (layers.Conv2D(4, 3, 2, "same")(x), layers.Conv2D(4, 3, padding="same", dilation_rate=2)(x))
    yield from (layers.Conv2D(4, 3, groups=2)(x), layers.DepthwiseConv2D(3, depth_multiplier=2)(x))
    yield from (layers.SeparableConv2D(3, 3, dilation_rate=2)(x), layers.Conv2DTranspose(3, 3, 2, "same")(x))
    yield from (layers.MaxPooling2D(3, 2, "same")(x), layers.AveragePooling2D(2)(x), layers.GlobalMaxPooling2D()(x))
    yield from (layers.UpSampling2D()(x), layers.UpSampling2D(interpolation="bilinear")(x), layers.Resizing(5, 7)(x))
    yield from (layers.ZeroPadding2D()(x), layers.Cropping2D(1)(x), layers.CenterCrop(4, 4)(x), layers.Flatten()(x))
    yield from (layers.GroupNormalization(2)(x), layers.Permute((3, 1, 2))(x), layers.SpatialDropout2D(0.5)(x))


def sequence_layers(ids):
    x = layers.Embedding(20, 8, mask_zero=True)(ids)
    yield from (
        layers.LSTM(4)(x),
        layers.GRU(4, return_sequences=True)(x),
        layers.Bidirectional(layers.SimpleRNN(3))(x),
    )
    yield from (layers.GlobalAveragePooling1D()(x), layers.Attention()([x, x]), layers.AdditiveAttention()([x, x]))
    yield layers.MultiHeadAttention(2, 4)(x, x, use_causal_mask=True)
    yield layers.GroupQueryAttention(4, 4, 2)(x, x)
    x = layers.Embedding(20, 8)(ids)
    yield from (layers.Conv1D(3, 3, padding="causal")(x), layers.MaxPooling1D()(x), layers.Conv1DTranspose(3, 2, 2)(x))
    yield from (layers.TimeDistributed(layers.Dense(2))(x), layers.UpSampling1D()(x))


def transformer(ids):
    x = layers.Embedding(20, 32, mask_zero=True)(ids)
    for _ in range(2):
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(4, 8)(x, x))
        x = layers.LayerNormalization()(x + layers.Dense(32)(layers.Dense(64, "gelu")(x)))
    yield layers.Dense(3)(layers.GlobalAveragePooling1D()(x))


def random_input(batch, shape, dtype):
    generator, shape = np.random.default_rng(batch), [batch, *(size or 3 + batch for size in shape)]
    if dtype == "float32":
        return generator.normal(size=shape).astype(dtype)
    ids = generator.integers(1, 20, shape).astype(dtype)
    ids[0, -2:] = 0
    return ids


MODELS = {
    "dense": ((8,), dense_layers, "float32"),
    "images": ((8, 9, 4), image_layers, "float32"),
    "sequences": ((5,), sequence_layers, "int32"),
    "transformer": ((None,), transformer, "int32"),
}


@pytest.mark.parametrize(("shape", "make", "dtype"), MODELS.values(), ids=MODELS)
def test_layers_agree_compiled_and_from_a_saved_model(parity, assert_same, tmp_path, shape, make, dtype):
    model = side_by_side(shape, make, dtype)
    compiled = parity(model, random_input(3, shape, dtype))
    assert [len(each.regions) for each in compiled.report().graphs] == [1]

    model.export(tmp_path / "model", verbose=False)
    torch_npu.export(tmp_path / "model", tmp_path / "model.npu", dimensions={"batch": (1, 8)})
    loaded = torch_npu.load(tmp_path / "model.npu")
    for batch in (1, 5):
        x = random_input(batch, shape, dtype)
        results = tf.nest.flatten(loaded(torch.from_numpy(x)))
        assert_same([tf.constant(each.numpy()) for each in results], tf.nest.flatten(model(x)))


@pytest.mark.parametrize(("name", "most_instructions"), [("MobileNetV2", 60), ("ResNet50", 90)])
def test_applications_agree_and_their_norms_are_fused(parity, name, most_instructions):
    keras.utils.set_random_seed(0)
    model = getattr(keras.applications, name)(weights=None, input_shape=(64, 64, 3), classifier_activation=None)
    x = random_input(2, (64, 64, 3), "float32")
    for layer in randomised(model).layers:  # Without true statistics, the input would fade out after a few layers.
        layer.momentum = 0.0
    model(random_input(8, (64, 64, 3), "float32"), training=True)
    compiled = parity(model, x, tolerance=1e-3)
    torch_npu.reset_stats()
    assert np.ptp(logits := compiled(x), axis=0).max() > 0.1 * np.abs(logits).max()
    assert torch_npu.stats()["instructions"] <= most_instructions


def test_weights_that_training_changes_stay_live(assert_same):
    model = keras.Sequential([layers.Embedding(20, 4), layers.Flatten(), layers.BatchNormalization(), layers.Dense(1)])
    ids = random_input(4, (3,), "int32")
    compiled = torch_npu.tensorflow.compile(model)
    before = compiled(ids)
    model.compile(keras.optimizers.SGD(0.5), "mse")
    model.train_on_batch(ids, np.ones((4, 1)))
    assert_same(compiled(ids), model(ids))
    assert not np.allclose(before, model(ids))
    assert torch_npu.stats()["compiles"] == 1


def test_a_layer_that_trains_by_default_is_told_not_to():
    x = random_input(8, (2, 2, 1), "float32")
    for model in (layers.RandomFlip(), keras.Sequential([layers.RandomFlip(), layers.Identity()]), layers.Identity()):
        np.testing.assert_array_equal(torch_npu.tensorflow.compile(model)(x), x)


def test_a_model_of_several_arguments_is_told_not_to_train():
    class Pair(keras.Model):
        def call(self, a, b, training=True):
            return tf.nn.dropout(a + b, 0.5) if training else a + b

    compiled, x = torch_npu.tensorflow.compile(Pair()), tf.ones([2, 8])
    for result in (compiled(x, x), compiled(a=x, b=x), compiled(x, x, training=None)):
        np.testing.assert_array_equal(result, 2 * x)


@pytest.mark.parametrize("flag", [True, 1, np.True_, tf.constant(True)])
def test_training_is_refused_however_it_is_asked_for(flag):
    def function(x, training=False):
        return x

    for given in (function, tf.function(function), layers.Dropout(0.5)):
        compiled = torch_npu.tensorflow.compile(given)
        for args, kwargs in (((flag,), {}), ((), {"training": flag})):
            with pytest.raises(NotImplementedError, match="training=True"):
                compiled(tf.ones([2]), *args, **kwargs)


def test_training_is_refused():
    model = keras.Sequential([keras.Input((3,)), layers.Dense(1)])
    compiled, x = torch_npu.tensorflow.compile(model), tf.ones([2, 3])

    def step(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(model(x))
        return tape.gradient(loss, model.trainable_weights)

    with pytest.raises(NotImplementedError, match="only for inference, and this call has training=True"):
        compiled(x, training=True)
    with pytest.raises(NotImplementedError, match="a GradientTape is recording"), tf.GradientTape():
        compiled(x)
    with pytest.raises(NotImplementedError, match=r"computes or applies gradients.*test_keras\.py"):
        torch_npu.tensorflow.compile(step)(x)
    with pytest.raises(NotImplementedError, match="only for inference"):
        compiled.fit(x, x)
