"""Trains a small language model through failures, by one of two methods.

`checkpoint` saves now and then, and after a failure all ranks start again from there (--restart job).
With `torchft`, the others go on, and the lost replica gets their weights when it is back (--restart host).
It saves too, for the case that all replicas are lost at once.
The text comes from a random Markov chain, so nothing is downloaded. A loss of 4.16 is blind guessing.
"""

import argparse
import itertools
import os
import socket
import time
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

import bpfkit

WORDS, WIDTH, HIDDEN = 64, 64, 512
BATCH = 2048
EVALUATE_EVERY = 10  # steps
RANK = int(os.environ["RANK"])
CHECKPOINT = Path(os.environ["BPFKIT_OUT"], f"checkpoint{RANK}.pt")  # each run has its own folder


class Learner:
    """The model and its text. Both methods give it the same work in a step."""

    def __init__(self, seed: int) -> None:
        self.seed = seed
        self.chain = (3 * torch.randn(WORDS, WORDS, generator=torch.Generator().manual_seed(0))).softmax(-1)
        torch.manual_seed(seed)
        hidden = [nn.Linear(WIDTH, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, HIDDEN), nn.ReLU()]
        self.model = nn.Sequential(nn.Embedding(WORDS, WIDTH), *hidden, nn.Linear(HIDDEN, WORDS))
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=1e-4)

    def gradient(self, step: int) -> torch.Tensor:
        """Give this rank's gradient as one vector. A step that is repeated gets the same batch."""
        text = torch.Generator().manual_seed(hash((self.seed, RANK, step)))
        words = torch.randint(WORDS, (BATCH,), generator=text)
        following = torch.multinomial(self.chain[words], 1, generator=text).squeeze(1)
        self.optimizer.zero_grad()
        nn.functional.cross_entropy(self.model(words), following).backward()
        return nn.utils.parameters_to_vector(weights.grad for weights in self.model.parameters())

    def apply(self, gradient: torch.Tensor) -> None:
        parameters = list(self.model.parameters())
        for weights, part in zip(
            parameters, gradient.split([one.numel() for one in parameters]), strict=True
        ):
            weights.grad = part.view_as(weights)
        self.optimizer.step()

    @torch.no_grad()
    def loss(self) -> float:
        """The chain is known, so this is the exact mean over all text."""
        return nn.functional.cross_entropy(self.model(torch.arange(WORDS)), self.chain).item()

    def state(self) -> dict:
        return {"model": self.model.state_dict(), "optimizer": self.optimizer.state_dict()}

    def restore(self, state: dict) -> None:
        self.model.load_state_dict(state["model"])
        self.optimizer.load_state_dict(state["optimizer"])


def save(state: dict) -> None:
    draft = CHECKPOINT.with_suffix(".draft")  # a failure must not leave half a checkpoint
    torch.save(state, draft)
    draft.replace(CHECKPOINT)


class Checkpointing:
    """Plain data parallelism. The first rank keeps the checkpoint, so the hosts need no shared disk."""

    def __init__(self, learner: Learner, every: int) -> None:
        dist.init_process_group("gloo")
        self.learner, self.every = learner, every
        saved = [torch.load(CHECKPOINT) if CHECKPOINT.exists() else None]
        dist.broadcast_object_list(saved)
        self.step = saved[0]["step"] if saved[0] else 0
        if saved[0]:
            learner.restore(saved[0])

    def take_step(self) -> None:
        gradient = self.learner.gradient(self.step)
        dist.all_reduce(gradient)
        self.learner.apply(gradient / dist.get_world_size())
        self.step += 1
        if RANK == 0 and self.step % self.every == 0:
            save({**self.learner.state(), "step": self.step})


class Healing:
    """Each rank is a replica of torchft. They find each other through $TORCHFT_LIGHTHOUSE."""

    def __init__(self, learner: Learner, every: int) -> None:
        os.environ.setdefault("RUST_LOG", "warn")  # or it logs six lines a step
        from torchft import Manager, ProcessGroupGloo

        self.learner, self.every = learner, every
        self.store = dist.TCPStore(socket.gethostname(), 0, is_master=True, wait_for_workers=False)
        patience = timedelta(seconds=10)
        self.manager = Manager(
            pg=ProcessGroupGloo(timeout=patience),
            load_state_dict=learner.restore,
            state_dict=learner.state,
            min_replica_size=1,
            use_async_quorum=False,
            init_sync=False,  # all replicas begin with the same weights
            timeout=patience,
            replica_id=f"replica{RANK}",
            rank=0,
            world_size=1,
            store_addr=self.store.host,
            store_port=self.store.port,
        )
        if CHECKPOINT.exists():  # a replica that is further on still has the last word
            saved = torch.load(CHECKPOINT)
            learner.restore(saved)
            self.manager.load_state_dict(saved)
        if os.environ["BPFKIT_RESTARTS"] == "0":  # or the first replica to be up would begin alone
            self.start_line = next(dist.rendezvous("env://"))

    @property
    def step(self) -> int:
        return self.manager.current_step()

    def take_step(self) -> None:
        """Try until a step is committed. One in which a replica was lost is not."""
        while True:
            self.manager.start_quorum()
            gradient = self.learner.gradient(self.step)
            self.manager.allreduce(gradient).wait()
            if self.manager.should_commit():
                break
        self.learner.apply(gradient)
        if self.step % self.every == 0:
            save({**self.learner.state(), **self.manager.state_dict()})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--method", choices=["checkpoint", "torchft"], default="checkpoint")
    parser.add_argument("--checkpoint-every", type=int, default=50, metavar="STEPS")
    parser.add_argument("--seed", type=int, default=0, help="of the first weights and of the batches")
    args = parser.parse_args()

    learner = Learner(args.seed)
    method = (Healing if args.method == "torchft" else Checkpointing)(learner, args.checkpoint_every)
    for _ in bpfkit.steps(itertools.count(), samples=BATCH):  # until bpfkit's --steps or --until
        method.take_step()
        bpfkit.log(step=method.step)  # tells bpfkit which steps are repeated or skipped
        if method.step % EVALUATE_EVERY == 0:
            bpfkit.log(loss=learner.loss(), step=method.step)
        print(f"step {method.step} ended at {time.time():.3f}")


if __name__ == "__main__":
    main()
