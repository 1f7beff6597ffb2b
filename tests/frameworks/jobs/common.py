"""What the jobs share: tiny random models, and the way in which a job is run.

`python JOB.py DEVICE [CASE…]` runs each case in a fork, and writes what they gave to $RESULTS.
"""

import json
import os
import sys
import tempfile
import traceback
from pathlib import Path

import torch

import npu_compat
from npu_compat import simulator
from npu_compat._verify import isolate

DEVICE = sys.argv[1] if sys.argv[1:] else "npu"
SPECIAL_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
#: No weight is square, as ms-swift would then mistake its layout.
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 48}
SUMS = [(f"{number} + {number} is", f" {2 * number}.") for number in range(64)]
#: For transformers' Trainer, and those that are built on it.
TRAINING = {
    "max_steps": 4,
    "logging_steps": 1,
    "per_device_train_batch_size": 4,
    "learning_rate": 1e-2,
    "report_to": "none",
    "save_strategy": "no",
    "disable_tqdm": True,
}


def language_model(kind, seed=0, **sizes):
    import transformers

    torch.manual_seed(seed)
    usual = {"vocab_size": 272, "hidden_size": 64, "intermediate_size": 64, "head_dim": 16}
    usual |= {"num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2}
    usual |= {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "initializer_range": 0.1}
    usual |= EXPERTS if "moe" in kind else {}
    config = transformers.AutoConfig.for_model(kind, **usual | sizes)
    return transformers.AutoModelForCausalLM.from_config(config)


def model_folder(kind):
    """A model with a tokenizer of single bytes."""
    import tokenizers
    import transformers

    words = [*SPECIAL_TOKENS, *sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())]
    core = tokenizers.Tokenizer(tokenizers.models.BPE({it: n for n, it in enumerate(words)}, []))
    core.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = tokenizers.decoders.ByteLevel()
    core.add_special_tokens(SPECIAL_TOKENS)
    folder = tempfile.mkdtemp(dir=".")
    ends = {"pad_token": words[0], "eos_token": words[2]}
    transformers.PreTrainedTokenizerFast(tokenizer_object=core, **ends).save_pretrained(folder)
    language_model(kind).save_pretrained(folder)
    return folder


def losses_in(history):
    return [float(entry["loss"]) for entry in history if "loss" in entry]


def count_calls_of(*names):
    """A framework that quietly kept to its plain code would prove nothing of its NPU kernels."""
    calls = dict.fromkeys(names if DEVICE == "npu" else (), 0)

    def counting(name, operator):
        def call(*args, **kwargs):
            calls[name] += 1
            return operator(*args, **kwargs)

        return call

    for name in calls:
        module = sys.modules["torch_npu"]
        setattr(module, name, counting(name, getattr(module, name)))
    return calls


def outcome_of(case):
    def run():
        try:
            values = case()
        except Exception as error:
            traceback.print_exc()
            return json.dumps({"error": isolate.in_one_line(error)})
        used = [name for name, status in npu_compat.status().items() if status.uses]
        waits = 0 if DEVICE == "cpu" else simulator.counter("syncs")
        return json.dumps({"values": values, "patches": used, "waits": waits})

    answer = isolate.outcome(run, seconds=900)
    return json.loads(answer) if answer.startswith("{") else {"error": answer}


def main(cases):
    outcomes = {name: outcome_of(cases[name]) for name in sys.argv[2:] or cases}
    Path(os.environ["RESULTS"]).write_text(json.dumps(outcomes))
