import json

SCRIPT = """
    import torch
    from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

    model = GPT2LMHeadModel(GPT2Config(vocab_size=64, n_positions=8, n_embd=16, n_layer=1, n_head=2))
    texts = [{"input_ids": text, "labels": text} for text in torch.randint(64, (2000, 8))]
    settings = TrainingArguments("out", per_device_train_batch_size=2, gradient_accumulation_steps=4)
    trainer = Trainer(model=model, args=settings, train_dataset=texts)
    try:
        trainer.train()
    finally:
        total = sum(weight.sum().item() for weight in model.parameters())
        print("weights", total, "after", trainer.state.global_step)
"""


def test_an_unchanged_trainer_script_is_counted_profiled_and_ended(job, collected):
    flags = [
        "--steps",
        10,
        "--warmup",
        2,
        "--profile",
        "torch",
        "--profile-steps",
        2,
        "-e",
        "HF_HUB_OFFLINE=1",
    ]
    result = job("run", *flags, "--", "python", "train.py", script=SCRIPT)

    assert (result["state"], result["valid"], result["steps"]) == ("finished", True, 10)
    assert result["global_batch_size"] == 2 * 4 * 2
    assert result["step_ms"] > 0 and result["compute_ms"] > 0
    first, second = (log.rpartition("weights")[2].split() for log in collected("rank?.log").values())
    assert first[0] == second[0], "the ranks did not train together"
    assert first[2] == "9", "it ends inside the tenth update, before the Trainer counts that"
    traces = collected("*.pt.trace.json")
    assert list(traces) == ["node1/rank0.pt.trace.json", "node2/rank1.pt.trace.json"]
    for trace in traces.values():
        names = [event["name"] for event in json.loads(trace)["traceEvents"]]
        assert sum(name.startswith("ProfilerStep#") for name in names) == 2 and "gloo:all_reduce" in names
