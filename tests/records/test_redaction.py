import json
import random
import shlex

import pytest

from bpfkit.records.redaction import without_secrets
from tests.harness.secrets import ARGUMENTS, MARK, VARIABLES


@pytest.mark.parametrize("seed", range(20))
def test_every_form_is_hidden_among_settings_which_stay(seed):
    settings = [
        "--lr=0.1",
        "--max-tokens 9",
        "--tokenizer gpt2",
        "--eos-token </s>",
        "data.split=train",
        "-u x.py",
    ]
    settings += ["https://localhost:80/a@b", "--model hf_pretrained_model_name", "--sort-keys length", "-v"]
    parts = [*ARGUMENTS, *map(str.split, settings)]
    random.Random(seed).shuffle(parts)
    command = ["train", *(word for part in parts for word in part)]
    for given in (command, ["sh", "-c", shlex.join(command)]):
        stored = " ".join(without_secrets(given))
        assert MARK not in stored
        assert all(word in stored for setting in settings for word in setting.split())


def test_no_variable_is_stored_but_the_harmless():
    assert MARK not in json.dumps(without_secrets({"profiler": {"env": VARIABLES}}))


def test_a_message_loses_its_secrets_and_keeps_its_words():
    said = "sudo wants a password: type it; unknown key: lr; give --key FILE"
    assert (
        without_secrets(f"'HF_TOKEN=abcd' is no program; {said}")
        == f"'HF_TOKEN=<hidden>' is no program; {said}"
    )


def test_secrets_are_left_out_and_settings_are_not():
    secret = {"HF_TOKEN": "a", "ANY_NAME": "b", "NCCL_API_KEY": "c", "PYTHONPATH": "https://me:d@localhost/"}
    plain = {"TOKENIZERS_PARALLELISM": "false", "OMP_NUM_THREADS": "4", "NCCL_DEBUG": "INFO"}
    command = ["train", "--hub-token", "e", "--api_key=f", "--max-tokens", "9", "--tokenizer", "gpt2"]
    cleaned = without_secrets({"env": secret | plain, "command": command})
    assert cleaned["env"] == dict.fromkeys(secret, "<hidden>") | plain
    assert cleaned["command"] == [*command[:2], "<hidden>", "--api_key=<hidden>", *command[4:]]
    line = "export WANDB_API_KEY='a b'; train logger.api_key=c --token d9 --max_token_len 512"
    assert without_secrets(line) == (
        "export WANDB_API_KEY=<hidden>; train logger.api_key=<hidden> --token <hidden> --max_token_len 512"
    )


@pytest.mark.parametrize(
    "line",
    [
        "train --api-key \\\n  Zq81",
        "train --api-key\tZq81",
        """train '{"api_key" :  "Zq81"}'""",
        """python -c 'os.environ["WANDB_API_KEY"]="Zq81"'""",
        "train --api-key-wandb Zq81 --token_hf Zq81 --api-keys Zq81",
        "WANDBKEY=Zq81 SSHPASS=Zq81 aws configure set aws_secret_access_key Zq81",
    ],
)
def test_a_secret_is_hidden_however_the_line_is_laid_out(line):
    assert "Zq81" not in without_secrets(["bash", "-c", line])[2]


def test_what_only_resembles_a_secret_is_kept_or_compared():
    plain = {"image": "docker://ubuntu@sha256:" + "0a" * 32, "metrics": {"loss": r"loss/token: (\S+)"}}
    assert without_secrets(plain) == plain
    assert "<hidden:4>" in without_secrets(["--token", "mean"], lambda text: len(text))
    assert "<hidden:18>" in without_secrets(["--dataset-key", "OpenWebTextCorpus2"], lambda text: len(text))
