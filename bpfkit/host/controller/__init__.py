"""The controller's end of the host program, shared by `bpfkit.remote` and the action plugin. It is not sent."""
