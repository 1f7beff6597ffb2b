"""whisper-tiny with its published weights, on a tone that rises."""

import os

import torch
import transformers
from common import DEVICE, main

FOLDER = os.environ["MODEL_FOLDER"]


def model_and_features():
    processor = transformers.WhisperProcessor.from_pretrained(FOLDER)
    sound = torch.linspace(0, 90, 32000).square().sin().numpy()
    features = processor(sound, sampling_rate=16000, return_tensors="pt", device=DEVICE)
    model = transformers.WhisperForConditionalGeneration.from_pretrained(FOLDER).to(DEVICE)
    return model, processor, features.input_features.to(DEVICE)


def transcribe():
    model, _, features = model_and_features()
    return model.generate(features, language="en", max_new_tokens=8)[0].tolist()


def train():
    model, processor, features = model_and_features()
    labels = processor.tokenizer("A rising tone.", return_tensors="pt").input_ids.to(DEVICE)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
    losses = []
    for _ in range(3):
        loss = model(features, labels=labels).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses


if __name__ == "__main__":
    main({"transcribe": transcribe, "train": train})
