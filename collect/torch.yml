description: torch.profiler, with shapes; works on an unchanged script
hook: torch
