import random
import subprocess

import pytest

from bpfkit.errors import InputError
from bpfkit.lab import lab_folder
from bpfkit.lab.options import LabOptions
from bpfkit.runs import workdir

NAMES = ["a", "b.log", "data", "keep.log", "x y"]
PATTERNS = ["*.log", "!keep.log", "data/", "/a", "a/b.log", "**/x y", "!data", "# note", "", "data/*", "!/a"]


@pytest.mark.parametrize("seed", range(25))
def test_the_files_sent_are_those_that_git_tracks_or_does_not_ignore(tmp_path, seed):
    chance = random.Random(seed)

    def populate(folder, depth):
        (folder / ".gitignore").write_text("\n".join(chance.sample(PATTERNS, chance.randint(0, 3))))
        for name in chance.sample(NAMES, 3):
            if depth and not name.endswith(".log") and chance.random() < 0.6:
                (folder / name).mkdir()
                populate(folder / name, depth - 1)
            else:
                (folder / name).write_text(name)

    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    populate(tmp_path, 2)
    files = sorted(path for path in tmp_path.rglob("*") if path.is_file() and ".git" not in path.parts)
    subprocess.run(["git", "add", "--force", *chance.sample(files, 3)], cwd=tmp_path, check=True)
    listed = subprocess.check_output(
        ["git", "ls-files", "-z", "-c", "-o", "--exclude-standard"], cwd=tmp_path, text=True
    )
    assert set(workdir.code_tree(tmp_path, tmp_path / "runs").entries) == set(listed.split("\0")) - {""}


def test_runs_and_environments_stay_here_and_links_stay_links(tmp_path):
    for name in ("runs/1/run.json", "env/pyvenv.cfg", "env/lib.py", "run.sh"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch(0o755)
    (tmp_path / "data").symlink_to("/datasets")
    entries = workdir.code_tree(tmp_path, tmp_path / "runs").entries
    assert (sorted(entries), entries["data"], entries["run.sh"]["executable"]) == (
        ["data", "run.sh"],
        {"link": "/datasets"},
        True,
    )


@pytest.mark.parametrize("place", [".", "lab"])
def test_a_labs_keys_and_disks_stay_here_and_files_of_the_same_names_are_sent(tmp_path, place):
    own = [f"{place}/train.py", "study/hosts/list.txt", "study/lab.json"]
    for name in (*own, f"{place}/hosts/node1/etc/passwd", f"{place}/keys/user", f"{place}/inventory.yml"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("{}")
    lab_folder.save(tmp_path / place, lab_folder.LabRecord(LabOptions(), "password"))
    assert set(workdir.code_files(tmp_path, tmp_path / "runs")) == {tmp_path / name for name in own}


def test_code_that_is_left_behind_is_sent_or_named(tmp_path):
    folder = tmp_path / "project"
    code = ["mylib/data/loader.py", "mylib/data/new.py", "mylib/fast.so", "gen/model.py", "../shared/util.py"]
    for name in (*code, "data/images.tar", "local.yml", "other.yml"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    (folder / "shared").symlink_to("../shared")
    (folder / ".gitignore").write_text("data/\n*.so\ngen/\n*.yml\n")
    subprocess.run("git init -q && git add --force mylib/data/loader.py", shell=True, cwd=folder, check=True)

    tree = workdir.code_tree(folder, folder / "runs", ["python", "train.py", "--config=local.yml"])
    assert sorted(tree.entries) == [".gitignore", "mylib/data/loader.py", "shared"]
    assert "keeps gen, local.yml, mylib/data/new.py, mylib/fast.so from" in tree.warnings[0]
    assert "what shared links to" in tree.warnings[1]

    (folder / ".bpfkitignore").write_text("!gen/\n!*.so\nmylib/data/\nshared\n")
    tree = workdir.code_tree(folder, folder / "runs")
    assert sorted(tree.entries) == [".bpfkitignore", ".gitignore", "gen/model.py", "mylib/fast.so"]
    assert not tree.warnings


def test_a_data_set_is_not_sent_as_code(tmp_path):
    with (tmp_path / "imagenet.tar").open("wb") as file:
        file.truncate(workdir.MOST_BYTES + 1)
    with pytest.raises(InputError, match=r"imagenet\.tar.*\.bpfkitignore"):
        workdir.code_tree(tmp_path, tmp_path / "runs")


@pytest.mark.parametrize(
    ("command", "needed"),
    [
        (["python", "train.py"], True),
        (["python", "-m", "train"], True),
        (["python", "-m", "pkg.main"], True),
        (["sh", "-c", "cd . && python train.py"], True),
        (["tool", "--config=train.py"], True),
        (["python", "/data/train.py", "pkg", ""], False),
        (["python", "-m", "bpfkit.job.workloads.train"], False),
        (["python", "-c", "x" * 5000], False),
    ],
)
def test_a_command_that_names_local_code_gets_it(tmp_path, command, needed):
    (tmp_path / "train.py").touch()
    (tmp_path / "pkg").mkdir()
    (tmp_path / "bpfkit").mkdir()
    assert workdir.names_a_file_in(tmp_path, command) is needed


@pytest.mark.parametrize(("setting", "sent"), [("HF_TOKEN: abcd", []), ("LR: '3'", ["bpfkit.yml"])])
def test_the_settings_stay_behind_if_they_hold_a_credential(tmp_path, setting, sent):
    (tmp_path / "bpfkit.yml").write_text(f"env:\n  {setting}\n")
    for name in ("prod.env", "hf_token.txt", "wandb.key", "cacert.pem"):
        (tmp_path / name).touch()
    assert sorted(workdir.code_tree(tmp_path, tmp_path / "runs").entries) == [*sent, "cacert.pem"]


def test_credentials_stay_behind_and_are_named_unless_they_are_asked_for_by_name(tmp_path):
    kept = ["conf/.env", ".env.local", ".git-credentials", "id_rsa", ".ssh/config", "tls.pem"]
    for name in (*kept, ".env.example", "id_rsa.pub", "secrets.py"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / ".bpfkitignore").write_text("!conf/\n!conf/**\n!tls.pem\nid_rsa\n")
    tree = workdir.code_tree(tmp_path, tmp_path / "runs")
    assert set(tree.entries) == {".bpfkitignore", ".env.example", "id_rsa.pub", "secrets.py", "tls.pem"}
    assert tree.warnings[0].startswith(".env.local, .git-credentials, .ssh, conf/.env may hold credentials")
