"""Training on two devices, as it is written for GPUs. Usage: WAY PRECISION FILE_FOR_THE_LOSSES"""

import json
import sys
from pathlib import Path

import lightning
import torch
import torchmetrics

WAY, PRECISION, RESULTS = sys.argv[1:]
losses = []


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        layers = torch.nn.Linear(8, 16), torch.nn.ReLU(), torch.nn.Linear(16, 3)
        self.layers = torch.nn.Sequential(*layers)
        self.accuracy = torchmetrics.Accuracy("multiclass", num_classes=3)

    def forward(self, inputs):
        return self.layers(inputs)

    def training_step(self, batch, _):
        inputs, labels = batch
        assert inputs.is_cuda == torch.cuda.is_available()
        logits = self(inputs)
        loss = torch.nn.functional.cross_entropy(logits, labels)
        self.accuracy(logits, labels)
        self.log("accuracy", self.accuracy, on_epoch=True)
        losses.append(self.all_gather(loss.detach()).mean().item())
        return loss

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), 0.05, fused=True)


def with_the_trainer(loader):
    options = {"devices": 2, "precision": PRECISION, "logger": False, "enable_progress_bar": False}
    first = lightning.Trainer(max_epochs=1, **options)
    first.fit(Classifier(), loader)
    checkpoint = first.checkpoint_callback.best_model_path
    lightning.Trainer(max_epochs=2, **options).fit(Classifier(), loader, ckpt_path=checkpoint)
    return first.is_global_zero


def with_fabric(loader):
    fabric = lightning.Fabric(devices=2, precision=PRECISION)
    fabric.launch()
    model = Classifier().layers
    model, optimizer = fabric.setup(model, torch.optim.AdamW(model.parameters(), 0.05))
    for inputs, labels in fabric.setup_dataloaders(loader):
        assert inputs.is_cuda == torch.cuda.is_available()
        loss = torch.nn.functional.cross_entropy(model(inputs), labels)
        fabric.backward(loss)
        fabric.clip_gradients(model, optimizer, max_norm=1.0)
        optimizer.step()
        optimizer.zero_grad()
        losses.append(fabric.all_reduce(loss.detach()).item())
    return fabric.is_global_zero


torch.manual_seed(0)
data = torch.utils.data.TensorDataset(torch.randn(32, 8), torch.arange(32) % 3)
train = with_the_trainer if WAY == "trainer" else with_fabric
if train(torch.utils.data.DataLoader(data, batch_size=4, pin_memory=torch.cuda.is_available())):
    Path(RESULTS).write_text(json.dumps(losses))
