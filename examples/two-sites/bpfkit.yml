command: python train.py
latency: 20ms
until: loss<=2.5
gpus: none

sweep:
  name: methods
  args:
    method: [ddp, powersgd, diloco]
  bandwidth: [25mbit, 400mbit]
  repeats: 3
  seed_arg: seed

figures:
  labels:
    metric:loss: Loss on unseen text
  names:
    method: {ddp: DDP, powersgd: PowerSGD, diloco: DiLoCo}
