# A host's own variables beat its group's.
---
bpfkit_gpus: 4-7
bpfkit_slots: 4
