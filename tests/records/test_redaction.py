from bpfkit.records.redaction import without_secrets


def test_secrets_are_left_out_and_settings_are_not():
    secret = {
        "HF_TOKEN": "a",
        "WANDB_API_KEY": "b",
        "DB_PASSWORD": "c",
        "INDEX": "https://me:d@localhost/simple",
    }
    plain = {"TOKENIZERS_PARALLELISM": "false", "MAX_TOKENS": "512", "NCCL_DEBUG": "INFO"}
    command = ["train", "--hub-token", "e", "--api_key=f", "--max-tokens", "9", "--tokenizer", "gpt2"]
    cleaned = without_secrets({"env": secret | plain, "command": command})
    assert cleaned["env"] == dict.fromkeys(secret, "<hidden>") | plain
    assert cleaned["command"] == [*command[:2], "<hidden>", "--api_key=<hidden>", *command[4:]]
    line = "export WANDB_API_KEY='a b'; train logger.api_key=c --token d --max_token_len 512"
    assert without_secrets(line) == (
        "export WANDB_API_KEY=<hidden>; train logger.api_key=<hidden> --token <hidden> --max_token_len 512"
    )
