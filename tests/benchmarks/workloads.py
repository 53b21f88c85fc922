"""Real architectures at their published sizes, with seeded random weights, so that nothing is downloaded."""

import torch
import transformers as hf


class FirstOutput(torch.nn.Module):
    """Gives a transformers model a tensor-in, tensor-out signature."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x):
        mask = {} if x.is_floating_point() else {"attention_mask": torch.ones_like(x)}
        return self.model(x, **mask)[0]


def bert(layers, width=384, heads=12):
    sizes = {"hidden_size": width, "intermediate_size": 4 * width}
    return hf.BertModel(hf.BertConfig(num_hidden_layers=layers, num_attention_heads=heads, **sizes))


def vit_small():
    return hf.ViTModel(hf.ViTConfig(hidden_size=384, intermediate_size=1536, num_attention_heads=6))


def resnet(**settings):
    return hf.ResNetForImageClassification(hf.ResNetConfig(num_labels=1000, **settings))


def mobilenet_v2():
    return hf.MobileNetV2ForImageClassification(hf.MobileNetV2Config(num_labels=1000, tf_padding=False))


def llama_135m():
    sizes = {"vocab_size": 49152, "hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 30}
    heads = {"num_attention_heads": 9, "num_key_value_heads": 3}
    return hf.LlamaForCausalLM(hf.LlamaConfig(tie_word_embeddings=True, use_cache=False, **sizes, **heads))


# Each has a model and the shape of its input: a batch of images, or of token sequences.
HEADLINE = {
    "ResNet-50": (resnet, (1, 3, 224, 224)),
    "MobileNetV2": (mobilenet_v2, (1, 3, 224, 224)),
    "MiniLM-L6, 4 x 128 tokens": (lambda: bert(6), (4, 128)),
    "ViT-S/16": (vit_small, (1, 3, 224, 224)),
    "DistilGPT-2, 64 tokens": (lambda: hf.GPT2LMHeadModel(hf.GPT2Config(n_layer=6, use_cache=False)), (1, 64)),
    "Llama-135M, 1 token": (llama_135m, (1, 1)),
}
OTHERS = {
    "ResNet-18, batch 8": (
        lambda: resnet(layer_type="basic", depths=[2, 2, 2, 2], hidden_sizes=[64, 128, 256, 512]),
        (8, 3, 224, 224),
    ),
    "MobileNetV2, batch 8": (mobilenet_v2, (8, 3, 160, 160)),
    "ConvNeXt-T": (lambda: hf.ConvNextForImageClassification(hf.ConvNextConfig()), (1, 3, 224, 224)),
    "BERT-base, 384 tokens": (lambda: bert(12, 768), (1, 384)),
    "MiniLM-L6, 12 tokens": (lambda: bert(6), (1, 12)),
    "Llama-135M, 128 tokens": (llama_135m, (1, 128)),
}
DEPTHS = {"MiniLM, 6 layers": (lambda: bert(6), (1, 16)), "MiniLM, 60 layers": (lambda: bert(60), (1, 16))}


def build(name):
    make_model, shape = (HEADLINE | OTHERS | DEPTHS)[name]
    torch.manual_seed(0)
    model = FirstOutput(make_model())
    x = torch.randn(shape) if len(shape) == 4 else torch.randint(1, 30000, shape)
    # Untrained statistics would drive the activations to zero or infinity.
    if norms := [module for module in model.modules() if isinstance(module, torch.nn.BatchNorm2d)]:
        for norm in norms:
            norm.momentum = 1.0
        with torch.no_grad():
            model.train()(torch.randn(4, *shape[1:]))
    return model.eval(), x
