"""Hugging Face's Trainer on a small GPT-2, with two batches to an update."""

import tempfile

import torch
from language_model import BATCH, LENGTH, WIDTH, WORDS, make_texts
from tally import Tally, parser
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments


class Counting(TrainerCallback):
    def __init__(self, model, rank):
        self.tally = Tally(rank)
        self.samples = 0
        model.get_input_embeddings().register_forward_pre_hook(self.on_texts)

    def on_texts(self, _, inputs):
        self.samples += len(inputs[0])

    def on_optimizer_step(self, *_, **__):
        self.tally.step(self.samples)
        self.samples = 0


options = parser.parse_args()
with tempfile.TemporaryDirectory() as scratch:
    settings = TrainingArguments(
        scratch,
        max_steps=options.steps,
        per_device_train_batch_size=BATCH // 2,
        gradient_accumulation_steps=2,
        use_cpu=True,
        save_strategy="no",
        disable_tqdm=True,
    )
    model = GPT2LMHeadModel(
        GPT2Config(vocab_size=WORDS, n_positions=LENGTH, n_embd=WIDTH, n_layer=2, n_head=4)
    )
    texts = make_texts(options.steps * BATCH * settings.world_size)
    examples = [{"input_ids": text, "labels": text} for text, _ in texts]
    counting = Counting(model, settings.process_index)
    Trainer(model=model, args=settings, train_dataset=examples, callbacks=[counting]).train()
torch.distributed.destroy_process_group()
