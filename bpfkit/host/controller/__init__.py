"""The host program's other end, which stays here and is shared by `bpfkit.remote` and the action plugin."""
