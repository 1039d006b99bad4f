"""The parts of a training loop, and a seeded way to choose among them."""

import random
from dataclasses import dataclass, fields, replace

# The first of each is the plain one.
PARTS = {
    "ranks": [2, 1, 3],
    "loader": [
        *("distributed", "own_data", "own_shuffle", "workers", "uneven_sizes", "stream"),
        *("prebatched", "cycled", "none"),
    ],
    "collator": ["default", "mapping", "list", "packed", "time_first", "dropping"],
    "layout": ["as_loaded", "transposed", "flattened", "copied"],
    "has_short_batch": [False, True],
    "accumulation": [1, 2, 3],
    "feeding": ["lazily", "all_at_once", "one_ahead", "joined", "in_microbatches"],
    "waste": ["none", "peek", "skip_at_start", "skip_every_third"],
    "reuse": ["none", "two_passes", "two_views", "sharpness", "two_epochs", "teacher"],
    "optimizers": ["one", "two_halves", "adversarial", "uneven", "scaled", "rare_second"],
    "sharing": ["none", "halves", "broadcast", "stages"],
    "exchange": ["ddp", "by_hand", "local_sgd", "diloco", "never"],
    "period": [4, 7, 16, 45],
    "averages_loss_every": [0, 1, 10],
    "validation": ["none", "all_ranks", "first_rank", "with_gradients", "checkpoint", "both"],
    "validate_every": [12, 16, 25],
    "set_up": ["none", "slow", "probe"],
    "printing": ["after", "before_update", "log", "bar", "mapping", "thousands", "coloured"],
    "print_every": [1, 5],
    "is_cut_short": [False, True],  # by --steps
    "marks_steps": [False, True],
}
_PLAIN_SHARE = 0.6


@dataclass(frozen=True)
class Recipe:
    seed: int
    steps: int
    batch: int
    ranks: int
    loader: str
    collator: str
    layout: str
    has_short_batch: bool
    accumulation: int
    feeding: str
    waste: str
    reuse: str
    optimizers: str
    sharing: str
    exchange: str
    period: int
    averages_loss_every: int
    validation: str
    validate_every: int
    set_up: str
    printing: str
    print_every: int
    is_cut_short: bool
    marks_steps: bool
    declares_samples: bool = False

    def __str__(self):
        unusual = (f.name for f in fields(self) if getattr(self, f.name) != PARTS.get(f.name, [False])[0])
        return ", ".join(f"{name}={getattr(self, name)}" for name in unusual)

    @property
    def updates_per_pass(self):
        """How many of bpfkit's steps a pass of the loop is: it follows the optimizer that steps most."""
        return 3 if self.optimizers == "uneven" and not self.marks_steps else 1


def recipe_of(seed):
    chance = random.Random(seed)
    chosen = {
        name: parts[0] if chance.random() < _PLAIN_SHARE else chance.choice(parts)
        for name, parts in PARTS.items()
    }
    recipe = Recipe(seed, steps=chance.randint(50, 80), batch=chance.choice([4, 6, 8, 12]), **chosen)
    return _made_possible(recipe)


def _made_possible(recipe):
    """Take out the parts that no real script would combine."""
    if recipe.ranks == 1:
        recipe = replace(recipe, sharing="none", exchange="by_hand")
    if recipe.sharing != "none":
        recipe = replace(recipe, exchange="ddp" if recipe.exchange == "ddp" else "by_hand")
    if recipe.optimizers in ("adversarial", "uneven") or recipe.sharing == "stages":
        recipe = replace(recipe, exchange="by_hand" if recipe.exchange == "ddp" else recipe.exchange)
    if recipe.exchange == "never":
        recipe = replace(recipe, averages_loss_every=0, validation="none", is_cut_short=False)
    if recipe.sharing == "broadcast":
        recipe = replace(recipe, collator="default", loader="distributed")
    if recipe.collator == "dropping" and recipe.loader in ("none", "prebatched"):
        recipe = replace(recipe, collator="default")
    if recipe.feeding in ("joined", "in_microbatches"):
        recipe = replace(recipe, collator="default")
    if recipe.optimizers == "uneven":
        recipe = replace(recipe, is_cut_short=False, printing="after")
    if recipe.optimizers == "adversarial" and recipe.printing == "before_update":
        recipe = replace(recipe, printing="after")
    return recipe
