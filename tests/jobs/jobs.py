"""Whole jobs as users write them. Each takes a device, and returns numbers to compare."""

import copy
import functools
import multiprocessing

import peft
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from ranks import on_ranks
from torch import nn
from torch.distributed import fsdp, pipelining
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import parallel
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

JOBS = []


def job(function):
    JOBS.append(function)
    return function


def on_two_ranks(function):
    @job
    @functools.wraps(function)
    def run(device):
        return on_ranks(2, functools.partial(function, device), device)

    return run


def gpt2(dropout=0.0):
    torch.manual_seed(0)
    sizes = {"vocab_size": 97, "n_positions": 32, "n_embd": 32, "n_layer": 2, "n_head": 2}
    dropouts = {"resid_pdrop": dropout, "embd_pdrop": dropout, "attn_pdrop": 0.0}
    return GPT2LMHeadModel(GPT2Config(**sizes, **dropouts, bos_token_id=0, eos_token_id=0))


def tokens(step):
    return torch.randint(97, (4, 16), generator=torch.Generator().manual_seed(step))


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(1))


def descend(loss_at, optimizer, steps=range(3)):
    losses = []
    for step in steps:
        losses.append(loss_at(step))
        losses[-1].backward()
        optimizer.step()
        optimizer.zero_grad()
    return torch.stack(losses).tolist()


def train(model, device, optimizer=None, steps=range(3), rows=slice(None)):
    def loss_at(step):
        batch = tokens(step)[rows].to(device)
        return model(batch, labels=batch).loss

    return descend(loss_at, optimizer or torch.optim.AdamW(model.parameters(), 1e-3), steps)


@job
def optimizers(device):
    results = []
    for options in {"foreach": False}, {"foreach": True}, {"fused": True}:
        model = gpt2().to(device)
        results.append(train(model, device, torch.optim.AdamW(model.parameters(), **options)))
    return results


@job
def convolutions(device):
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)]
    layers += [nn.ConvTranspose2d(8, 4, 2), nn.Upsample(scale_factor=2, mode="bilinear")]
    layers += [nn.GroupNorm(2, 4), nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(16, 5)]
    model = nn.Sequential(*layers).to(device)
    images, labels = noise(4, 3, 12, 12).to(device), torch.arange(4).to(device)
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    losses = descend(lambda _: nn.functional.cross_entropy(model(images), labels), optimizer)
    return losses, model.eval()(images).tolist()


@job
def recurrent_and_attention_layers(device):
    torch.manual_seed(0)
    encoder = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0)
    lstm, gru, encoder = model = nn.ModuleList([nn.LSTM(4, 8, 2), nn.GRU(8, 8), encoder]).to(device)
    inputs, optimizer = noise(5, 3, 4).to(device), torch.optim.SGD(model.parameters(), 0.1)
    return descend(lambda _: encoder(gru(lstm(inputs)[0])[0])[..., 0].square().mean(), optimizer)


@job
def lora_with_activation_checkpointing(device):
    model = gpt2()
    model.gradient_checkpointing_enable({"use_reentrant": False})
    config = peft.LoraConfig(r=2, target_modules=["c_attn"], fan_in_fan_out=True)
    model = peft.get_peft_model(model, config).to(device).train()
    return train(model, device), model.merge_and_unload()(tokens(0).to(device)).logits[
        0, 0
    ].tolist()


@job
def loss_scaling(device):
    model, scaler = gpt2().to(device), torch.amp.GradScaler(device, growth_interval=2)
    optimizer, seen = torch.optim.SGD(model.parameters(), 0.1), []
    for step in range(4):
        batch = tokens(step).to(device)
        with torch.autocast(device, torch.float16):
            loss = model(batch, labels=batch).loss
        scaler.scale(loss * (torch.inf if step == 1 else 1)).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        seen.append([loss.item(), scaler.get_scale()])
    return seen


def trainer_losses(device, folder, resume=None, dropout=0.0, **more):
    data = [{"input_ids": row, "labels": row} for step in range(4) for row in tokens(step)]
    options = {"max_steps": 4, "save_steps": 2, "logging_steps": 1, "report_to": []}
    options.update(more, per_device_train_batch_size=4, use_cpu=device == "cpu", disable_tqdm=True)
    trainer = Trainer(gpt2(dropout), TrainingArguments(folder, **options), train_dataset=data)
    trainer.train(resume)
    assert trainer.model.device.type == device
    return [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]


@job
def trainer_resumes(device):
    whole = trainer_losses(device, "whole", dropout=0.1)
    assert trainer_losses(device, "resumed", "whole/checkpoint-2", dropout=0.1) == whole
    return trainer_losses(device, "without dropout")


@on_two_ranks
def data_parallel(device, rank):
    model = nn.parallel.DistributedDataParallel(gpt2().to(device))
    return train(model, device, rows=slice(2 * rank, 2 * rank + 2))


@on_two_ranks
def fsdp1(device, rank):
    model = gpt2().to(device)
    if device == "npu":
        policy = fsdp.wrap.ModuleWrapPolicy({type(model.transformer.h[0])})
        model = fsdp.FullyShardedDataParallel(model, auto_wrap_policy=policy, device_id=rank)
    else:  # It needs an accelerator.
        model = nn.parallel.DistributedDataParallel(model)
    losses = train(model, device, rows=slice(2 * rank, 2 * rank + 2))
    state = {name.removeprefix("module."): it for name, it in model.state_dict().items()}
    return losses, state["transformer.ln_f.weight"].tolist()


@on_two_ranks
def fsdp2_resumes_from_a_sharded_checkpoint(device, rank):
    if device == "cpu":
        return train(gpt2(), device, steps=range(4))
    mesh, losses = init_device_mesh(device, (2,)), []
    for first in 0, 2:
        model = gpt2()
        for part in *model.transformer.h, model:
            fsdp.fully_shard(part, mesh=mesh)
        optimizer = torch.optim.AdamW(model.parameters(), 1e-3)
        if first:
            state = dict(zip("mo", get_state_dict(model, optimizer)))
            dcp.load(state, checkpoint_id="saved")
            set_state_dict(
                model, optimizer, model_state_dict=state["m"], optim_state_dict=state["o"]
            )
        losses += train(model, device, optimizer, range(first, first + 2))
        if not first:
            dcp.save(dict(zip("mo", get_state_dict(model, optimizer))), checkpoint_id="saved")
    return losses


def perceptron():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 8))


@on_two_ranks
def tensor_parallel(device, rank):
    plan = {"0": parallel.ColwiseParallel(), "2": parallel.RowwiseParallel()}
    model = parallel.parallelize_module(
        perceptron().to(device), init_device_mesh(device, (2,)), plan
    )
    inputs, optimizer = noise(4, 8).to(device), torch.optim.SGD(model.parameters(), 0.1)
    return descend(lambda _: model(inputs).square().mean(), optimizer)


@on_two_ranks
def pipeline_parallel(device, rank):
    part = (perceptron()[2:] if rank else perceptron()[:2]).to(device)
    if device == "cpu":
        whole = perceptron()
        nn.functional.mse_loss(whole(noise(4, 8)), noise(4, 8)).backward()
        gradient = whole[2 * rank].weight.grad
    else:
        stage = pipelining.PipelineStage(part, rank, 2, torch.device(device, rank))
        schedule = pipelining.Schedule1F1B(stage, 2, nn.functional.mse_loss)
        data = noise(4, 8).to(device)
        schedule.step(target=data) if rank else schedule.step(data)
        gradient = part[0].weight.grad
    dist.barrier()
    return (gradient / gradient.norm()).tolist()


def generate(model, device):
    return model.generate(tokens(9)[:1, :4].to(device), max_new_tokens=6, do_sample=False).tolist()


def _serve(device, connection):
    model = gpt2().to(device).eval()
    while True:
        model.load_state_dict(connection.recv())
        connection.send(generate(model, device))


@job
def rollout_worker_follows_the_trainer(device):
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    context.Process(target=_serve, args=(device, theirs)).start()
    theirs.close()
    model, texts = gpt2().to(device), []
    for step in range(2):
        train(model, device, torch.optim.SGD(model.parameters(), 1.0), [step])
        ours.send(model.state_dict())
        texts.append(ours.recv())
        assert texts[-1] == generate(copy.deepcopy(model).eval(), device)
    return texts
