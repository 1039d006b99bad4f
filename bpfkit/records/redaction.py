"""The one rule for secrets: what may be stored or shown of a job's variables and command lines.

A variable's value is hidden unless it is known to be harmless. A command line has to stay readable, so
there only what is recognised is hidden. A *credential* is what is surely a secret and no setting.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar, cast

T = TypeVar("T")
Seal = Callable[[str], str]  # gives a digest of a text

HIDDEN = "<hidden>"
_SEALED = re.compile(r"<hidden:(\w+)>")

_HARMLESS_VARIABLE = re.compile(
    r"(NCCL|RCCL|GLOO|UCX|UCC|FI|OMP|KMP|MKL|OPENBLAS|CUDA|CUBLAS|CUDNN|NVIDIA|NVTE|HIP|ROCR|HSA|TORCH|PYTORCH"
    r"|TORCHINDUCTOR|TORCHDYNAMO|XLA|JAX|TORCHFT|HOROVOD|BYTEPS|DMLC|OMPI_MCA|PRTE_MCA|BPFKIT|LC)_\w+"
    r"|PYTHON(PATH|UNBUFFERED|HASHSEED|FAULTHANDLER)|(LD_LIBRARY_)?PATH|LD_PRELOAD|HOME|TMPDIR|LANG|TZ"
    r"|MASTER_(ADDR|PORT)|TOKENIZERS_PARALLELISM|WANDB_MODE|HF_HOME|(HF_HUB|HF_DATASETS|TRANSFORMERS)_OFFLINE"
)

# What says only where a role is, such as http://{lighthouse.address}:29510.
_OF_A_ROLE = re.compile(r"([a-z]+://)?\{\w+\.\w+\}(:(\d{1,5}|\{\w+\.port\}))?/?")

# Names are matched in snake_case.
_SUSPECT_NAME = re.compile(
    r"secret|passw|passphrase|credential|(api|access|private)_?key|wandbkey|sshpass|webhook|connection_string"
    r"|(^|_)(token|key)_(hf|wandb|github|gitlab)$"
    r"|(token|authorization|cookie|(^|_)(key|auth|pass|pwd|pw|pat|dsn|jwt|bearer|creds))_?\d*$"
)
_CREDENTIAL_NAME = re.compile(
    r"(secret|passw(or)?d|passphrase|(api|access|account|private|secret)_?key(_id)?|authorization|cookie"
    r"|(^|hf|hub|api|access|auth|bearer|refresh|session|wandb|github|gitlab)_?token|_pwd|_pat)_?\d*$"
)
_TOKEN_OF_A_MODEL = re.compile(r"(^|_)(bos|eos|pad|unk|sep|cls|mask|stop|start|end|max|min|per|num)_token$")
_SWITCH = re.compile(r"(?i)true|false|yes|no|on|off|none|null|\d{0,3}")
_WORD = re.compile(r"[a-z]{1,8}")
_RANDOM = re.compile(r"(?<![/\w])[\w-]*[A-Za-z0-9]{24}|^[0-9a-f]{8}(-[0-9a-f]{4}){3}-")

# Credentials by their form. The group is what is hidden.
_FORMS = [
    re.compile(form, re.DOTALL)
    for form in (
        r"://([^\s/]+|[^\s/:]+:(?!\d+/)[^\s@]+)@(?!sha256:)",
        r"(?i)\?((?:[^\s?'\"]*&)?(?:[\w-]+-)?(?:sig|signature)=[^\s'\"]+)",  # with its date of expiry
        r"(?:://hooks\.[\w.-]+|/webhooks?)/([^\s'\"]+)",
        r"(?i)(?:\bbearer|authorization\W{1,4}(?:basic|token)) +([^\s'\"]+)",
        r"\b(?:wandb login(?: --\S+)*|sshpass -p) +(?!-)([^\s;&]+)",
        r"(?<![\w-])(?:-u|--user)[ =]['\"]?[^\s:]+:(?!//|\d+\b)([^\s'\"]+)",
        r"\b((?:hf_|gh[pousr]_|[rs]k_live_|npm_|gsk_|sk-|AKIA|ASIA)[A-Za-z0-9]{16}[\w-]*)",
        r"\b((?:github_pat_|glpat-|xox[abpr]-|sk-(?:proj|ant|or)-|wandb_v1_|nvapi-|pypi-Ag|AIza|ya29\.)[\w-]{16,})",
        r"\b(eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)",
        r"(-----BEGIN [A-Z ]*PRIVATE KEY.*?(?:-----END [A-Z ]*-----|\Z))",
    )
]
# What leads to a value: NAME=, "name": and name: as in JSON, YAML and headers; or a flag, a.b or a_b.
_NAME = re.compile(
    r"""(?<![\w.-])(?:([\w.-]+)(?:\\?["']\]?)?[ \t]*[=:][ \t]*|((?:-|\w+[._])[\w.-]+)(?:[ \t]|\\\n)++(?!-))"""
)
_VALUE = re.compile(r"""\\?"(?:\\[^"]|[^"\\])*\\?"|'[^']*'|(?:(?!,[\w.-]+[=:])[^\s;&"'])+""")
# In a program: `name: str = `, `getenv("NAME", ` and `add_argument("--name", default=`.
_LEADS_TO_A_DEFAULT = [
    re.compile(form)
    for form in (
        r"(?<![\w.-])([\w.]+)[ \t]*:[ \t]*[\w.\[\]| ]+=[ \t]*(?:[\w.]+\(\s*default\s*=\s*)?",
        r"""\b(?:get|getenv|putenv|setdefault|DEFINE_string)\(\s*["']([\w.-]+)["']\s*,\s*""",
        r"""["']([\w.-]{4,})["']\s*,[^()]{0,300}?\bdefault\s*=\s*""",
    )
]
_LITERAL = re.compile(r"""(["'])(?![\s),+%])((?:(?!\1).)+)\1|([^\s"',;]+)""")
# A template, a variable, a call or a path.
_STANDS_FOR_A_VALUE = re.compile(
    r"\{.*\}|\$[({]|%s|^\$\w+$|\$[A-Z_]{2}|^<.*>$|^[\w.]+[(\[]|^[~.]*/[a-z0-9_./-]+$"
)
_SHORTEST_CREDENTIAL = 8
_REST_OF_A_QUOTE = re.compile(r"""[^"']+""")

_CREDENTIAL_FILE = re.compile(
    r"\.(ssh|aws|azure|gnupg|kube|envrc|netrc|git-credentials|pypirc|npmrc|pgpass|s3cfg|boto|vault-token)"
    r"|\.env(\.(?!example$|sample$|template$).+)?|id_(rsa|dsa|ecdsa|ed25519)(?!.*\.(pub|py)$).*"
    r"|(?!(ca|cert|chain|fullchain)[\w-]*(?<!key)\.pem$).+\.(pem|p12|pfx|ppk|keytab|key|env)"
    r"|(.*[_.-])?(hf|wandb|api|access|github)[_-](token|key)\.txt|token\.txt"
    r"|(kaggle|credentials|client_secret.*|service[_-]account.*)\.json"
    r"|\.?secrets\.(env|json|toml|ya?ml)|\.(hf|wandb)[_-](token|key)"
)


class _Secret(NamedTuple):
    start: int
    end: int
    is_credential: bool


def without_secrets(value: T, seal: Seal | None = None) -> T:
    """Copy settings, a command or a text as they may be stored. A tuple comes back as a list.

    A text alone is taken for a message. A mapping under the key `env` holds variables. With `seal`,
    what is hidden and may be a setting becomes `<hidden:DIGEST>`, so that two copies can be compared.
    """

    def copy(item: object, key: str = "", before: str = "") -> object:
        if isinstance(item, Mapping):
            if key == "env":
                return {name: _variable(name, str(text), seal) for name, text in item.items()}
            if key == "metrics":  # patterns
                return dict(item)
            return {name: copy(inner, name) for name, inner in item.items()}
        if isinstance(item, list | tuple):
            return [
                copy(word, key, " ".join(map(str, item[max(at - 2, 0) : at])) or "-")
                for at, word in enumerate(item)
            ]
        if not isinstance(item, str):
            return item
        if isinstance(value, str):
            return _hide(item, _in_prose(item), seal)
        is_a_line = not before or key == "shell" or re.search(r"(^| )-[a-z]*c$", before)
        return _hide(item, _in_line(item) if is_a_line else _in_word(item, before), seal)

    return cast(T, copy(value))


def digests_in(value: object) -> list[str]:
    return _SEALED.findall(json.dumps(value))


def without_digests(value: T) -> T:
    return cast(T, json.loads(_SEALED.sub(HIDDEN, json.dumps(value))))


def is_credential(name: str, value: str) -> bool:
    """Tell whether the value of a variable or an argument surely is a secret, or holds one."""
    return any(secret.is_credential for secret in (*_by_name(name, value, 0), *_in_line(value)))


def credentials_in(command: Sequence[str], env: Mapping[str, str]) -> set[str]:
    """Find a job's own credentials, so that they can be looked for elsewhere."""
    lines = [" ".join(command), *(f"{name}={value}" for name, value in env.items())]
    found = (line[start:end] for line in lines for start, end, is_sure in _in_line(line) if is_sure)
    return {text for text in found if len(text) >= _SHORTEST_CREDENTIAL}


def source_without_credentials(text: str, known: Iterable[str], *, is_quoted: bool) -> str:
    """Hide the credentials in a program or a file of settings, and nothing that it needs to run.

    So only literal values count, and not `token = read(path)`. With `is_quoted`, a literal has quotes.
    """
    found = [one for one in _by_form(text) if _is_a_literal(text[one.start : one.end], "key")]
    for lead in (_NAME, *_LEADS_TO_A_DEFAULT):
        for setting in lead.finditer(text):
            name = setting[1] or setting[2]
            value = _LITERAL.match(text, setting.end()) if _is_suspect(name) else None
            if (
                value
                and (value[1] or not is_quoted)
                and _is_a_literal(value[part := 2 if value[1] else 3], name)
            ):
                found += (one for one in _by_name(name, value[part], value.start(part)) if one.is_credential)
    for secret in known:
        found += (_Secret(*place.span(), True) for place in re.finditer(re.escape(secret), text))
    return _hide(text, found, None)


def _is_a_literal(value: str, name: str) -> bool:
    if value.startswith("-----BEGIN") or re.fullmatch(r"[\w.-]+:[^\s{}$<]+", value):  # or a URL's login
        return True
    if _STANDS_FOR_A_VALUE.search(value):
        return False
    if re.search(r"(?i)passw|passphrase|secret", name):
        return value.lower() not in ("none", "null")
    is_random = re.search(r"\d|[a-z][A-Z]|[A-Za-z]{16}", value) and not re.search(r"[\s<(\[]", value)
    return len(value) >= _SHORTEST_CREDENTIAL and bool(is_random)


def is_credential_file(name: str) -> bool:
    return bool(_CREDENTIAL_FILE.fullmatch(name))


def _variable(name: str, value: str, seal: Seal | None) -> str:
    secrets = [*_by_name(name, value, 0), *_in_line(value)]
    if (_HARMLESS_VARIABLE.fullmatch(name) or _OF_A_ROLE.fullmatch(value)) and not secrets:
        return value
    return _hidden(_hide(value, [secret for secret in secrets if secret.is_credential], None), seal)


def _in_word(word: str, before: str) -> list[_Secret]:
    """Search one argument, which follows the words `before`. A value reaches to its end, with any spaces."""
    shift, flag = len(before) + 1, before.rpartition(" ")[2]
    found = [*_in_line(word)]
    found += [_Secret(a - shift, b - shift, True) for a, b, _ in _by_form(f"{before} {word}") if a >= shift]
    if setting := re.match(r"[+~]*([\w.-]+)=", word):
        found += _by_name(setting[1], word[setting.end() :], setting.end())
    # Overrides may also come in pairs with no dash, as in `WANDB.API_KEY x`.
    if re.fullmatch(r"-[\w.-]+|\w+[._][\w.]+", flag) and not word.startswith("--"):
        found += (one for one in _by_name(flag, word, 0) if one.is_credential or flag.startswith("-"))
    return found


def _in_line(text: str) -> Iterator[_Secret]:
    yield from _by_form(text)
    for name in _NAME.finditer(text):
        is_quoted = (
            name[0].startswith("-") and name[0].endswith("=") and text.endswith(("'", '"'), 0, name.start())
        )
        rest = _REST_OF_A_QUOTE if is_quoted else _VALUE
        if _is_suspect(name[1] or name[2]) and (value := rest.match(text, name.end())):
            yield from _by_name(name[1] or name[2], value[0], value.start())


def _in_prose(text: str) -> Iterator[_Secret]:
    """Find only credentials, and not the next word of a sentence such as "a password: type it"."""
    for secret in _in_line(text):
        is_a_word = re.fullmatch(r" [A-Za-z]{1,15}[.,)`]*", text[secret.start - 1 : secret.end])
        if secret.is_credential and (not is_a_word or re.search(r"--\S+ $", text[: secret.start])):
            yield secret


def _by_form(text: str) -> Iterator[_Secret]:
    return (_Secret(*found.span(1), True) for form in _FORMS for found in form.finditer(text))


def _by_name(name: str, value: str, start: int) -> Iterator[_Secret]:
    if value and _is_suspect(name):
        is_named_so = _CREDENTIAL_NAME.search(_snake_case(name)) or name.endswith("_TOKEN")
        is_a_setting = _SWITCH.fullmatch(value) or (name.lstrip("-") == "token" and _WORD.fullmatch(value))
        is_sure = (is_named_so and not is_a_setting) or _RANDOM.search(value)
        yield _Secret(start, start + len(value), bool(is_sure))


def _is_suspect(name: str) -> bool:
    name = _snake_case(name)
    return bool(_SUSPECT_NAME.search(name)) and not _TOKEN_OF_A_MODEL.search(name)


def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[.-]+", "_", name).strip("_").lower()


def _hide(text: str, secrets: Iterable[_Secret], seal: Seal | None) -> str:
    """Replace the secrets. Those that overlap become one, which is a credential if any of them is."""
    merged: list[_Secret] = []
    for secret in sorted(secrets):
        if merged and secret.start <= merged[-1].end:
            last = merged.pop()
            secret = _Secret(
                last.start, max(last.end, secret.end), last.is_credential or secret.is_credential
            )
        merged.append(secret)
    for start, end, is_sure in reversed(merged):
        text = text[:start] + (HIDDEN if is_sure else _hidden(text[start:end], seal)) + text[end:]
    return text


def _hidden(text: str, seal: Seal | None) -> str:
    return f"<hidden:{seal(text)}>" if seal and text != HIDDEN else HIDDEN
