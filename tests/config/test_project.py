import random
import re
import shlex
from pathlib import Path

import pytest

from bpfkit.config.host import Mount
from bpfkit.config.job import Collect, Install, Job, Wish
from bpfkit.config.profiler import load_profiler
from bpfkit.config.project import KEYS, SECTIONS, load_project
from bpfkit.config.sweep import Sweep
from bpfkit.config.template import starter_text
from bpfkit.errors import InputError

G = 10**9
ROOT = Path(__file__).parents[2]
AWKWARD = [
    "a b",
    "it's",
    '"q"',
    "$HOME",
    '{"a": [1]}',
    "x\ny",
    "",
    "{{ 1+1 }}",
    "{%",
    "no",
    "010",
    "~",
    "null",
    "0,1",
]


@pytest.fixture
def load(write):
    return lambda text, **flags: load_project(write("bpfkit.yml", text), flags)


def test_no_file_and_an_empty_file_give_the_defaults(tmp_path, load):
    assert (load_project().job, load_project().path) == (Job(), None)
    assert load("# nothing\nsteps:\n").job == Job()
    assert (load_project().path, load_project().runs_dir) == (tmp_path / "bpfkit.yml", tmp_path / "runs")


def test_paths_start_from_the_file_and_flags_from_here(tmp_path, write):
    for name in ("p/tasks.yml", "p/req.txt", "p/hosts", "tasks.yml"):
        write(name, "")
    text = "{hosts: hosts, runs: out, workdir: ., before: tasks.yml, install: {requirements: req.txt}}"
    project = load_project(write("p/job.yml", text), {"after": "tasks.yml", "mounts": ["data:/d"]})
    assert (project.hosts, project.runs_dir) == (tmp_path / "p/hosts", tmp_path / "p/out")
    assert project.job == Job(
        workdir=f"{tmp_path}/p",
        before=f"{tmp_path}/p/tasks.yml",
        after=f"{tmp_path}/tasks.yml",
        install=Install(requirements=f"{tmp_path}/p/req.txt"),
        mounts=(Mount(f"{tmp_path}/data", "/d"),),
    )


def test_flags_replace_keys_but_add_to_env_and_mounts(load, monkeypatch):
    monkeypatch.setenv("MINE", "here")
    text = """
        env: {A: 1, B: 2}
        mounts: [/a, /b]
        warmup: 9
        steps: 7
        bandwidth: {default: 10, n1: 1}
        collect: {include: [a], exclude: [b]}
    """
    flags = {"env": ("B=x=y", "MINE"), "mounts": ["/c:/b:ro"], "warmup": 0, "steps": None, "command": ()}
    assert load(text, **flags, bandwidth="unlimited", collect={"include": (), "exclude": ["c"]}).job == Job(
        env={"A": "1", "B": "x=y", "MINE": "here"},
        mounts=(Mount("/a", "/a"), Mount("/c", "/b", True)),
        warmup=0,
        steps=7,
        collect=Collect(include=("a",), exclude=("c",)),
        wishes={"bandwidth": Wish()},
    )


@pytest.mark.parametrize("text", ["0,1", "[0, 1]", "0-1", "'0, 1'", "\n- 0\n- 1"])
def test_ways_to_list_gpus_agree(load, text):
    assert load(f"gpus: {text}").job.gpus == (0, 1)


def test_values_per_host_agree_in_the_file_and_in_flags(load):
    job = load("gpus:\n  default: all\n  n[1,2]: 0,1\nbandwidth: {default: 10, n1: 500M, n2: unlimited}").job
    assert job == load("", gpus="all,n[1,2]=0,1", bandwidth=["10,n1=500M", "n2=unlimited"]).job
    assert (job.gpus, job.gpus_by_host) == ("all", {"n1": (0, 1), "n2": (0, 1)})
    assert job.wishes == {"bandwidth": Wish(10 * G, {"n1": G // 2, "n2": None})}


def test_yaml_changes_no_value(load):
    job = load(
        "env: {A: no, B: 1e3, C: 010, D: 1.10, E: 1:30, F: null, G: ''}\ncommand: [x, on, 0x1F, ~]"
    ).job
    assert list(job.env.values()) == ["no", "1e3", "010", "1.10", "1:30", "null", ""]
    assert job.command == ("x", "on", "0x1F", "~")


def test_anchors_and_merges(load):
    project = load("env: &env {A: 1, B: 2}\nsweep:\n  env:\n    B: [3, 4]\n    <<: *env")
    assert project.sweep.axes == {"env:A": ("1",), "env:B": ("3", "4")}


def test_arguments_arrive_as_typed(load, write):
    command = ("python", *AWKWARD, "\u2028é😀\t")
    assert load("", command=command).job.command == command
    assert load("", command=shlex.join(command)).job.command == command
    assert load_project(write("made.yml", starter_text(command=command))).job.command == command
    assert load("command: |\n  python a.py \\\n    --x 'a|b'\n").job.command == (
        "python",
        "a.py",
        "--x",
        "a|b",
    )


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_files_from_windows(write, encoding):
    path = write("bpfkit.yml", "# é\n\nsteps: 3\nenv:\n  A: é\n", encoding, "\r\n")
    assert load_project(path).job == Job(steps=3, env={"A": "é"})


def test_sweep(load):
    text = """
        sweep:
          repeats: 3
          timeout: 10m
          bandwidth: [1, 500mbit, unlimited]
          gpu_clock: 900, 1410 MHz
          hosts: [1, 2]
          cpus_per_gpu: [0.5, 3]
          memory_per_gpu: 1G
          args: {--shape: ["1,2", 010]}
    """
    assert load(text, sweep={"hosts": "4,8", "env": ["ALGO=Ring,Tree"], "repeats": None}).sweep == Sweep(
        repeats=3,
        timeout_s=600,
        axes={
            "bandwidth_bps": (G, G // 2, None),
            "gpu_clock_mhz": (900, 1410),
            "hosts": (4, 8),
            "cpus_per_gpu": (0.5, 3),
            "memory_per_gpu_bytes": (1 << 30,),
            "arg:--shape": ("1,2", "010"),
            "env:ALGO": ("Ring", "Tree"),
        },
    )


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{i}: &a{i} [{f'*a{i - 1}, ' * 9}]\n" for i in range(1, 20))
BAD_FILES = {
    "steps: 1\nimgae: x": "2: unknown key 'imgae'. Did you mean 'image'?",
    "install:\n  requirement: x": "2: install: unknown key 'requirement'. Did you mean 'requirements'?",
    "steps: 1\n\nsteps: 2": "3: 'steps' is given twice, first at bpfkit.yml:1",
    "steps: 010": "1: steps: '010' could be octal",
    "steps: 1e3": "1: steps: expected a whole number",
    "nproc: no": "1: nproc: expected a whole number",
    "port: 70000": "1: port: must be at most 65535",
    "launch: per_gpu": "1: launch: unknown value 'per_gpu'. Did you mean 'per-gpu'?",
    "env:\n\tA: 1": "2: YAML does not allow tabs",
    "env: {A: 0,1}": "1: env.1: '1' is not a variable's name",
    "env:\n  A: {{ x }}": "2: env.A: a key must be text",
    "name: 'x\nsteps: 1\n": "1: not valid YAML",
    "name: ../x": "1: name: '../x' cannot name a folder",
    "name: a\x07": "1: remove the control character U+0007",
    "image: --privileged": "1: image: '--privileged' is not an image",
    "image: !!python/name:os.system": "1: image: YAML tags",
    "steps: 1\n---\nsteps: 2": "3: a second YAML document",
    "- a": "1: expected 'key: value' lines",
    "workdir: ~": "1: workdir: YAML reads a bare ~",
    "workdir: src": "1: workdir: src: no such folder",
    "hosts: []": "1: hosts: no host is listed",
    "hosts:": "1: hosts: no host is listed",
    "new: 1\nformat: 2": "2: format: this file has format 2",
    "command: a | tee b": "1: command: '|' needs a shell",
    "command: a\xa0b": "1: command: this has a no-break space",
    "steps:\xa01\nname: a": "1: this has a no-break space",
    "command: a $OUT": "1: command: '$OUT' needs a shell",
    "command: A=1 python": "1: command: 'A=1' sets a variable",
    "command: |\n  a\n  b": "1: command: several lines need a shell",
    "command: [a, --gpus, 0,1]": "1: command[3]: the comma before '1' starts a new argument",
    "mounts:\n- /a:/x\n- /b:/x": "3: mounts[1]: two mounts have the target /x",
    "bandwidth: 2,5": "1: bandwidth: '2,5' must give the common value first and once",
    "bandwidth:\n  n1: 1GB/s": "2: bandwidth.n1: '1GB/s' is in bytes",
    "sweep:\n  bandwidth: [1, 1000M]": "2: sweep.bandwidth[1]: '1000M' repeats '1'",
    "collect: {exclude: [*ckpt]}": "1: collect.exclude[0]: *ckpt names no finished &anchor",
    "env: &a [*a]": "1: env[0]: *a names no finished &anchor",
    "env: " + "[" * 40 + "]" * 40: "1: nested deeper than the limit of 32",
    BOMB: "6: over the limit of 100,000 values",
    "#" * 2**21: " the file is over the limit of 1 MiB",
}


@pytest.mark.parametrize(("text", "says"), BAD_FILES.items(), ids=BAD_FILES.values())
def test_a_bad_file_is_refused_with_its_line(load, text, says):
    with pytest.raises(InputError, match=f"^{re.escape(f'bpfkit.yml:{says}')}"):
        load(text)


@pytest.mark.parametrize(
    ("flags", "says"),
    [
        ({"gpu_clock": "fast"}, "--gpu-clock: expected a whole number of MHz"),
        ({"mounts": ["/a:b"]}, "--mount: the target"),
        ({"sweep": {"bandwidth": "1,,2"}}, "--bandwidth: the value is empty"),
        ({"env": ["SURELY_UNSET"]}, "--env: SURELY_UNSET is not set"),
    ],
)
def test_a_bad_flag_is_named(flags, says):
    with pytest.raises(InputError, match=f"^{says}"):
        load_project(None, flags)


def test_unreadable_files(tmp_path, write):
    write("job.yml", "steps: 1\nname: é", "latin-1")
    for name, says in [
        ("job.yml", "job.yml:2: this is not UTF-8"),
        ("jbo.yml", "mean job.yml"),
        (".", "cannot read"),
    ]:
        with pytest.raises(InputError, match=says):
            load_project(tmp_path / name)


def test_a_damaged_file_loads_or_is_refused(load):
    rng = random.Random(0)
    whole = re.sub(r"(?m)^#(?! \w)", "", starter_text())
    refused = 0
    for _ in range(150):
        at = rng.choice([match.end() for match in re.finditer(r"(?m)^ *[\w-]+: ?", whole)])
        try:
            load(whole[:at] + rng.choice([*"[]{}:,&*!'\"\t\n-=0~", "[[1]] #", "{a: {}} #"]) + whole[at:])
        except InputError as error:
            assert re.match(r"bpfkit.yml:\d+: ", str(error))
            refused += 1
    assert refused > 75


def test_profilers(tmp_path, write, load):
    path = write("collect/mine.yml", "env: {ON: yes}\nwrap: perf record\nfiles: ['*.data']")
    profiler = {"description": "", "env": {"ON": "yes"}, "wrap": ["perf", "record"], "hook": None}
    assert load_profiler("mine") == load_profiler(path) == profiler
    with pytest.raises(InputError, match=r"bad.yml:1: hook: unknown value 'troch'"):
        load_profiler(write("bad.yml", "hook: troch"))
    assert load("profile: mine").job.profile == str(path)
    assert load("profile: mine", profile="none").job.profile is None
    assert load("profile: torch").job.profile == "torch"
    with pytest.raises(
        InputError, match=r"yml:1: profile: unknown profiler 'troch'. Did you mean 'torch'.*mine"
    ):
        load("profile: troch")


@pytest.mark.parametrize("path", sorted((ROOT / "collect").glob("*.yml")), ids=lambda path: path.stem)
def test_our_profilers_load(path):
    assert load_profiler(path.stem)["description"]


def test_the_starter_loads_with_each_setting_switched_on(load):
    starter = starter_text()
    assert load(starter).job == Job()
    settings = re.findall(r"(?m)^#\w+:.*\n(?:#  .*\n)*", starter)
    assert len(settings) > 20
    for setting in settings:
        key = setting[1:].partition(":")[0]
        assert key in load(starter.replace(setting, re.sub("(?m)^#", "", setting))).places
    filled = load(starter_text(hosts="gpu[1-2]", image="a/b:c"))
    assert (filled.hosts, filled.job.image) == ("gpu[1-2]", "a/b:c")


def test_the_reference_names_every_key_and_its_examples_load(load):
    page = (ROOT / "docs/reference/configuration.md").read_text()
    keys = [*(KEYS - SECTIONS.keys()), *(f"{name}.{key}" for name, keys in SECTIONS.items() for key in keys)]
    assert [key for key in keys if f"`{key}`" not in page] == []
    for example in re.findall(r"(?s)```yaml\n(.*?)```", page):
        assert load(example).places
