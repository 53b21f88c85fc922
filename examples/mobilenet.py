"""A model for `npu estimate` and `npu sweep`, which needs no weights. Run alone, it prices it on two targets."""

import torch
import transformers

import torch_npu


def build() -> tuple[torch.nn.Module, tuple[torch.Tensor]]:
    with torch.device("meta"):
        model = transformers.MobileNetV2ForImageClassification(transformers.MobileNetV2Config(num_labels=1001))
        return model.eval(), (torch.empty(1, 3, 224, 224),)


def main() -> None:
    model, inputs = build()
    roomy = torch_npu.estimate(model, *inputs, target="default", precision="int8")
    cramped = roomy.retarget({"base": "default", "sram": {"size_bytes": 256 << 10}})
    print(roomy, repr(cramped), sep="\n")
    assert cramped.dram_bytes > roomy.dram_bytes


if __name__ == "__main__":
    main()
