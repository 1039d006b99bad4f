"""What is taken out of the code, and what has to stay for it to run."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from bpfkit.artifacts.markers import Mask, filled
from bpfkit.records.redaction import source_without_credentials
from bpfkit.sweeps.snapshot import Gathered, names_in_place

TOKEN = "hf_" + "a1B2" * 8


@pytest.mark.parametrize(
    ("name", "text", "secret"),
    [
        ("a.py", f"login('{TOKEN}')", TOKEN),
        ("a.py", 'os.environ["WANDB_API_KEY"] = "0123456789abcdef0123"', "0123456789abcdef0123"),
        ("a.py", "connect(password='hunter')", "hunter"),
        ("a.py", "url = 'https://me:letmein@localhost/x'", "letmein"),
        ("a.py", "key = 'given-to-the-job'", "given-to-the-job"),
        ("a.py", 'wandb_api_key: str | None = "0123456789abcdef"', "0123456789abcdef"),
        ("a.py", 'os.environ.setdefault("WANDB_API_KEY", "0123456789abcdef")', "0123456789abcdef"),
        ("a.py", 'add_argument("-k", "--api-key", type=str, default="0123456789abcdef")', "0123456789abcdef"),
        ("a.py", 'PASSWORD = "correct horse battery"', "correct horse battery"),
        ("a.py", 'PASSWORD = "pa$sw0rdXY"', "pa$sw0rdXY"),
        ("a.py", 'AWS_SECRET_ACCESS_KEY = "/Jalr0/K7MD"', "/Jalr0/K7MD"),
        ("a.yml", "wandb:\n  api_key: 0123456789abcdef0123\n", "0123456789abcdef0123"),
        ("a.sh", "export HF_TOKEN=abcd1234efgh\n", "abcd1234efgh"),
    ],
)
def test_a_credential_in_the_code_is_hidden(name, text, secret):
    found = source_without_credentials(text, ["given-to-the-job"], is_quoted=name.endswith(".py"))
    assert found == text.replace(secret, "<hidden>").replace("me:<hidden>", "<hidden>")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.py", "token = tokenizer(text)\nnext_token = logits0.argmax()\npassword = args.password"),
        ("a.py", 'IMAGE_TOKEN = "<image>"\nbatch = {"token": "input_ids"}\neos_token = "endoftext1"'),
        ("a.py", 'headers = {"Authorization": f"Bearer {token}"}\nurl = f"https://{user}:{word}@localhost"'),
        ("a.py", 'api_key = os.environ["API_KEY"]\ncache_key = "resnet50_imagenet_augmented"'),
        ("a.py", 'ask("password: "), ask("name")\nkeys = ["password", "user1234"]\nsecret = "/run/secret"'),
        ("a.sh", 'export HF_TOKEN=$(cat ~/.token)\ntrain --api-key "$KEY"\n'),
        ("a.yml", "api_key: ${oc.env:KEY}\npassword: null\nuse_auth_token: true\n"),
        ("requirements.txt", "git+ssh://git@localhost/repo.git\n"),
    ],
)
def test_code_that_only_speaks_of_tokens_stays(name, text):
    assert source_without_credentials(text, [], is_quoted=name.endswith(".py")) == text


@pytest.fixture
def mask():
    hosts = [
        {
            "name": "node2",
            "hostname": "node2.lab.test",
            "address": "192.0.2.7",
            "user": "adam",
            "connection": {},
        },
        {"name": "turing", "hostname": "turing", "address": "192.0.2.8", "user": "adam", "connection": {}},
    ]
    return Mask(["node2", "turing"], [SimpleNamespace(hosts=hosts)], Path("/home/adam/study"))


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("--config=/home/adam/study/a.yml", "--config=./a.yml"),
        ("/home/adam/study2/x", "<home>/study2/x"),
        ("/scratch/adam/c4", "/scratch/<user>/c4"),
        ("tcp://192.0.2.8:29500", "tcp://<node2>:29500"),
        ("adam@node2.lab.test", "<user>@<node1>"),
        ("--optimizer=adam", "--optimizer=adam"),
        ("configs/adam/a.yml", "configs/adam/a.yml"),
    ],
)
def test_a_setting_keeps_its_meaning_without_the_authors_machines(mask, text, masked):
    assert mask.setting(text) == masked


def test_hosts_can_change_places_and_come_back_as_the_reviewers(mask):
    assert mask.prose("node2, turing: slow") == "node1, node2: slow"
    assert filled(mask.setting("192.0.2.8:1"), {"node1": "a", "node2": "b"}) == "b:1"


def test_python_changes_only_in_strings_and_comments(mask):
    code = b'# by adam (adam@lab.test) on turing\nadam = node2 = make("adam", "/home/adam/c4")\n'
    masked = mask.source("a.py", code)
    assert masked == b'# by <hidden> (<hidden>) on <node2>\nadam = node2 = make("adam", "<home>/c4")\n'
    assert mask.left_in(masked) == ["adam"]


def test_code_is_told_from_data_and_from_what_tells_of_the_machine(tmp_path):
    code = {
        "train.py": "import local\nopen('prompt.txt'), open('data/train.bin'), open('labels.csv')",
        "local.py": "# git ignores it, and the job imports it",
        "data/prepare.py": "",
        "conf/data/c4.yaml": "a: 1",
        "kernel.cu": "",
        "launch": "#!/bin/sh",
        "prompt.txt": "Once",
    }
    others = ["data/train.bin", "labels.csv", "notes.txt", ".env", "secrets.yml", "hosts.ini", "bpfkit.yml"]
    others += ["nohup.out", "wandb/run/files/wandb-metadata.json", ".vscode/settings.json"]
    for name, text in (code | dict.fromkeys(others, "x") | {".gitignore": "local.py\n*.bin"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    found = Gathered(tmp_path)
    found.gather(names_in_place(tmp_path, tmp_path / "runs", ["train.py"]), ["train.py"])
    assert found.snapshot.files.keys() == code.keys()
    assert sorted(found.snapshot.data) == ["data/train.bin", "labels.csv"]
