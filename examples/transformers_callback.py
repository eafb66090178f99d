"""Time a transformers Trainer with one more callback. The model is tiny, and nothing is downloaded."""

import tempfile

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

from profilekit.integrations.transformers import ProfilekitCallback

config = GPT2Config(vocab_size=64, n_embd=32, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0)
texts = [{"input_ids": tokens, "labels": tokens} for tokens in torch.randint(64, (200, 16))]

with tempfile.TemporaryDirectory() as folder:
    arguments = TrainingArguments(
        folder,
        num_train_epochs=2,
        per_device_train_batch_size=8,
        logging_steps=10,
        eval_strategy="epoch",
        save_strategy="epoch",
        report_to="none",
    )
    trainer = Trainer(
        GPT2LMHeadModel(config),
        arguments,
        train_dataset=texts[:160],
        eval_dataset=texts[160:],
        callbacks=[ProfilekitCallback()],
    )
    trainer.train()
