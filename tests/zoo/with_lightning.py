"""Lightning. Without --num-nodes its Trainer keeps the defaults, with which each host trains alone."""

import lightning
import torch
from language_model import BATCH, loss_of, make_model, make_texts
from tally import Tally, parser


class Learner(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.model = make_model()

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())

    def training_step(self, batch):
        texts, targets = batch
        return loss_of(self.model(texts), targets)

    def on_train_start(self):
        self.tally = Tally(self.global_rank)

    def on_train_batch_end(self, outputs, batch, number):
        self.tally.step(len(batch[0]))


parser.add_argument("--num-nodes", type=int)
options = parser.parse_args()
cluster = {"strategy": "ddp", "num_nodes": options.num_nodes, "devices": 1} if options.num_nodes else {}
quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
trainer = lightning.Trainer(accelerator="cpu", max_epochs=1, **cluster, **quiet)
texts = make_texts(options.steps * BATCH * trainer.world_size)
trainer.fit(Learner(), torch.utils.data.DataLoader(texts, batch_size=BATCH))
if torch.distributed.is_initialized():
    torch.distributed.destroy_process_group()
