"""transformers with a collator that tokenises in Python."""

import re
import tempfile

import torch
import transformers
from common import FAULT, timed

torch.set_num_threads(1)
config = transformers.GPT2Config(vocab_size=500, n_positions=64, n_embd=96, n_layer=2, n_head=2)
model = transformers.GPT2LMHeadModel(config)
tokens = torch.randint(500, (4, 64))


def collate(items, text="the quick brown fox " * 60_000):
    if FAULT:
        re.findall(r"\w+|\S", text)  # cause: data
    return {"input_ids": tokens, "labels": tokens}


with tempfile.TemporaryDirectory() as folder:
    quiet = {"save_strategy": "no", "logging_strategy": "no", "report_to": [], "disable_tqdm": True}
    arguments = transformers.TrainingArguments(folder, max_steps=80, use_cpu=True, **quiet)
    trainer = transformers.Trainer(model, arguments, collate, range(10_000))
    with timed():
        trainer.train()
