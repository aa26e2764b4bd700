"""Captures one training step of CLIP ViT-B/32, with random weights, on one image and two captions."""

import argparse
from pathlib import Path

import torch
from tensorblame.capture import capture_step
from transformers import CLIPConfig, CLIPModel

END_OF_TEXT_TOKEN = 49407


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path)
    parser.add_argument("--layers", type=int, default=12)
    parser.add_argument("--attention", choices=("sdpa", "eager"), default="sdpa")
    arguments = parser.parse_args()

    torch.manual_seed(0)
    layer_config = {"num_hidden_layers": arguments.layers}
    config = CLIPConfig(text_config=layer_config, vision_config=layer_config, attn_implementation=arguments.attention)
    model = CLIPModel(config).to(torch.bfloat16).train()
    tokens = torch.randint(END_OF_TEXT_TOKEN, (2, 7))
    tokens[:, -1] = END_OF_TEXT_TOKEN
    inputs = {
        "input_ids": tokens,
        "attention_mask": torch.ones(2, 7, dtype=torch.int64),
        "pixel_values": torch.randn(1, 3, 224, 224, dtype=torch.bfloat16),
    }
    # With one image, the contrastive loss reduces to the cross-entropy of its caption.
    capture_step(
        model, arguments.path, kwargs=inputs, loss=lambda output: -output.logits_per_image.log_softmax(-1)[0, 0]
    )


if __name__ == "__main__":
    main()
