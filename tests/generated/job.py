"""A training script that is put together from a recipe, and that writes down its own true figures.

Its work takes time only on its own clock, unless REAL_TIME is set. So the truth is exact on a busy machine.
"""

import contextlib
import itertools
import json
import os
import random
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

import bpfkit
from tests.generated.data import FEATURES, Texts, batches_for, samples_in
from tests.generated.recipe import Recipe

UPDATE_MS, SAMPLE_MS, EXCHANGE_MS, RARE_MS, VALIDATION_MS, SAVE_MS, SET_UP_MS = 6, 0.5, 150, 30, 40, 200, 900
RARE_EVERY = 5


class Clock:
    def __init__(self, seed):
        self.trained_ms = 0.0  # without set-up, validation and what comes only every few steps
        self.is_real = "REAL_TIME" in os.environ
        self._noise = random.Random(seed)
        self._now = time.time() - 3600
        if not self.is_real:
            time.time = time.perf_counter = lambda: self._now

    def spend(self, ms):
        if self.is_real:
            time.sleep(ms / 1000)
        self._now += ms / 1000

    def train(self, ms):
        ms *= self._noise.uniform(0.95, 1.05)
        self.trained_ms += ms
        self.spend(ms)

    def wait_for_all(self):
        if dist.is_initialized():
            latest = torch.tensor(self._now, dtype=torch.float64)
            dist.all_reduce(latest, dist.ReduceOp.MAX)
            self._now = latest.item()


class Network(nn.Module):
    def __init__(self, clock):
        super().__init__()
        self.clock, self.body, self.head = clock, nn.Linear(FEATURES, FEATURES), nn.Linear(FEATURES, 1)

    def forward(self, inputs, ms=0):
        self.clock.spend(ms)
        rows = torch.cat(inputs) if isinstance(inputs, list) else inputs
        return self.head(self.body(rows)).square().mean()


class Trainer:
    def __init__(self, recipe):
        self.recipe, self.rank, self.clock = recipe, int(os.environ["RANK"]), Clock(recipe.seed)
        if recipe.ranks > 1:
            dist.init_process_group("gloo")
        torch.manual_seed(0)
        self.network, self.other = Network(self.clock), Network(self.clock)
        self.model = self.network
        torch.manual_seed(1 + self.rank)
        halves = (
            [self.network.body, self.network.head] if recipe.optimizers == "two_halves" else [self.network]
        )
        self.optimizers = [torch.optim.SGD(part.parameters(), 1e-4) for part in halves]
        self.second = torch.optim.SGD(self.other.parameters(), 1e-4)
        self.outer = torch.optim.SGD([torch.zeros(1)], 1e-4)
        self.scaler = torch.amp.GradScaler("cpu", enabled=recipe.optimizers == "scaled")
        if recipe.set_up == "probe":
            self.network(torch.ones(2, FEATURES))
        if recipe.set_up != "none":
            self.clock.spend(SET_UP_MS)
        if recipe.exchange == "ddp":
            self.model = nn.parallel.DistributedDataParallel(self.network)
        self.clock.wait_for_all()
        self.truth = Path(os.environ["BPFKIT_OUT"], f"truth{self.rank}.jsonl")

    def run(self):
        recipe = self.recipe
        batches = batches_for(recipe, self.rank, self.clock)
        gather = list if recipe.feeding in ("all_at_once", "joined") or recipe.marks_steps else iter
        groups = (gather(itertools.islice(batches, recipe.accumulation)) for _ in itertools.count())
        self.began, self.step = time.time(), 0
        last = 10**6 if recipe.is_cut_short else recipe.steps
        while self.step < last:
            stretch = itertools.islice(groups, min(recipe.validate_every, last - self.step))
            if recipe.marks_steps:
                stretch = bpfkit.steps(stretch, samples=self.samples_in if recipe.declares_samples else None)
            for group in stretch:
                self.step += 1
                self.train(group)
                self.exchange()
                self.report("after")
            self.validate()

    def samples_in(self, group):
        return sum(samples_in(batch, self.recipe.collator) for batch in group)

    def train(self, group):
        recipe, samples = self.recipe, 0
        for batch in [torch.cat(group)] if recipe.feeding == "joined" else group:
            size = samples_in(batch, recipe.collator)
            samples += size
            self.clock.train(SAMPLE_MS * recipe.batch)
            for part in batch.chunk(2) if recipe.feeding == "in_microbatches" else [batch]:
                self.learn_from(inputs := self.arrange(part))
        self.report("before_update")
        self.clock.train(UPDATE_MS)
        self.note(step=self.step, samples=samples, trained_ms=self.clock.trained_ms)
        self.update()
        if recipe.optimizers == "uneven":
            for _ in range(2):
                self.learn_from(inputs)
                self.clock.train(UPDATE_MS)
                self.update()
        if recipe.optimizers in ("adversarial", "uneven"):
            self.clock.train(UPDATE_MS)
            (self.other(torch.randn(samples, FEATURES)) + self.network(inputs)).backward()
            self.second.step()
        if recipe.optimizers == "rare_second" and self.step % RARE_EVERY == 0:
            self.clock.spend(RARE_MS)
            self.second.step()

    def arrange(self, batch):
        """Turn a batch into the model's input."""
        recipe = self.recipe
        inputs = batch["text"] if recipe.collator == "mapping" else batch
        if recipe.sharing == "broadcast":
            dist.broadcast(inputs := inputs.clone(), 0)
        if isinstance(inputs, list):
            is_shared = recipe.sharing == "halves"
            return [row.tensor_split(recipe.ranks)[self.rank] for row in inputs] if is_shared else inputs
        if recipe.sharing == "halves":
            inputs = inputs.tensor_split(recipe.ranks, 0 if recipe.collator == "time_first" else 1)[self.rank]
        if recipe.layout == "transposed":
            return inputs.transpose(0, 1)
        if recipe.layout == "flattened":
            return inputs.flatten(0, 1)
        return inputs.clone() if recipe.layout == "copied" else inputs

    def learn_from(self, inputs):
        recipe = self.recipe
        if recipe.sharing == "stages":
            if self.rank:
                dist.recv(torch.zeros(1), self.rank - 1)
            if self.rank < recipe.ranks - 1:
                dist.send(torch.zeros(1), self.rank + 1)
            if self.rank:
                dist.send(torch.zeros(1), self.rank - 1)
            if self.rank < recipe.ranks - 1:
                dist.recv(torch.zeros(1), self.rank + 1)
        if recipe.reuse == "teacher":
            with torch.no_grad():
                self.other(inputs)
        if recipe.reuse == "sharpness":
            self.scaler.scale(self.model(inputs)).backward()
        loss = self.model(inputs)
        if recipe.reuse == "two_passes":
            loss = loss + self.model(inputs)
        if recipe.reuse == "two_views":
            loss = loss + self.model([row + 1 for row in inputs] if isinstance(inputs, list) else inputs + 1)
        overflows = recipe.optimizers == "scaled" and self.step % 9 == 0
        self.scaler.scale(loss * float("inf") if overflows else loss).backward()

    def update(self):
        if self.recipe.exchange in ("ddp", "by_hand"):
            self.clock.wait_for_all()
        for optimizer in self.optimizers:
            self.scaler.step(optimizer)
            optimizer.zero_grad()
        self.scaler.update()

    def exchange(self):
        recipe = self.recipe
        if recipe.exchange in ("local_sgd", "diloco") and self.step % recipe.period == 0:
            self.clock.wait_for_all()
            for weight in self.network.parameters():
                dist.all_reduce(weight.data)
                weight.data /= recipe.ranks
            self.clock.spend(EXCHANGE_MS)
            if recipe.exchange == "diloco":
                self.outer.step()
        if recipe.averages_loss_every and self.step % recipe.averages_loss_every == 0:
            self.clock.wait_for_all()

    def validate(self):
        kind = self.recipe.validation
        if kind in ("all_ranks", "with_gradients", "both") or (kind == "first_rank" and self.rank == 0):
            self.network.train(kind != "with_gradients")
            with torch.set_grad_enabled(kind == "with_gradients"):
                for batch in torch.utils.data.DataLoader(Texts(3 * self.recipe.batch, 99), self.recipe.batch):
                    self.network(batch, ms=VALIDATION_MS)
            self.network.train()
        if kind == "all_ranks":
            self.clock.wait_for_all()  # as for the mean of their losses
        if kind in ("checkpoint", "both") and self.rank == 0:
            torch.save(self.network.state_dict(), SlowDisk(self.clock))

    def report(self, moment):
        recipe, style = self.recipe, self.recipe.printing
        if (
            self.rank
            or self.step % recipe.print_every
            or (moment == "before_update") != (style == "before_update")
        ):
            return
        loss = 60_000 / self.step
        self.note(loss=loss, at_step=self.step, time_s=time.time() - self.began)
        if style == "log":
            bpfkit.log(loss=loss)
        elif style == "bar":
            sys.stderr.write(f"\r 40%|####      | {self.step}/99 [00:01<00:02, loss={loss:.3f}]")
        elif style == "mapping":
            print({"loss": f"{loss:.3f}", "epoch": 1})
        elif style == "thousands":
            print(f"step {self.step}: loss {loss:,.2f}, lr 0.1")
        elif style == "coloured":
            print(f"\x1b[31mstep {self.step} \x1b[32mloss: {loss:.6E}\x1b[39m |")
        else:
            print(f"step {self.step} loss {loss:.3f}")

    def note(self, **facts):
        with self.truth.open("a") as file:
            file.write(json.dumps(facts) + "\n")


class SlowDisk:
    def __init__(self, clock):
        self._clock, self._ms = clock, SAVE_MS

    def write(self, data):
        self._clock.spend(self._ms)
        self._ms = 0
        return len(data)

    def flush(self):
        pass


def main(recipe_text):
    Trainer(Recipe(**json.loads(recipe_text))).run()
    with contextlib.suppress(AssertionError, ValueError):  # a rank alone has no group
        dist.barrier()
