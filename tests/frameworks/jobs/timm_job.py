"""Training in `channels_last`, as timm's own script does on a GPU."""

import functools

import timm
import timm.loss
import timm.optim
import torch
from common import DEVICE, main


def train(name, dtype=torch.float32):
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    model = timm.create_model(name, num_classes=5).to(DEVICE, memory_format=torch.channels_last)
    optimizer = timm.optim.create_optimizer_v2(model, "sgd", lr=1e-3)
    images = torch.randn(8, 3, 64, 64).to(DEVICE).contiguous(memory_format=torch.channels_last)
    labels = torch.arange(8, device=DEVICE) % 5
    losses = []
    for _ in range(3):
        with torch.autocast(DEVICE, dtype, enabled=dtype != torch.float32):
            loss = timm.loss.LabelSmoothingCrossEntropy()(model(images), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


if __name__ == "__main__":
    main(
        {
            "resnet": functools.partial(train, "resnet18"),
            "resnet_bfloat16": functools.partial(train, "resnet18", torch.bfloat16),
            "convnext": functools.partial(train, "convnext_atto"),
        }
    )
