"""Finds, before anything is billed, what would make the workers fail.

Only what shows that they would fail stops a launch. A check that cannot be made from here gives a warning.
"""

import contextlib
import json
import logging
import os
import re
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import uv

from s2sjax.cloud.hardware import known_slice
from s2sjax.cloud.launch import gcloud
from s2sjax.cloud.launch.environment import Environment
from s2sjax.cloud.launch.job import Work, no_safetensors
from s2sjax.cloud.launch.tpu import Tpu
from s2sjax.cloud.launch.wheel import PYTHON, Code
from s2sjax.data.catalog import DOWNLOADS, locate, locate_all
from s2sjax.data.corpus import CorpusConfig
from s2sjax.data.locator import Locator
from s2sjax.data.text_config import TextConfig
from s2sjax.data.tfds import is_prepared
from s2sjax.errors import TransientError, UserError, is_transient
from s2sjax.files import as_path, check_file, is_remote
from s2sjax.pretrained.hub import find_folder, has_safetensors
from s2sjax.retries import with_retries

_WORKERS_PLATFORM = "x86_64-manylinux_2_35"  # Ubuntu 22.04
_PREPARE = "run s2sjax prepare with --out DIR on a cheap machine, and give --prepared DIR"
_WRITING_SCOPE = r"cloud-platform$|devstorage\.(read_write|full_control)|storage-(rw|full)"
_TFDS_FOLDER = "TFDS_DATA_DIR"
_MISSING = r"matched no objects|not found: 404"

_log = logging.getLogger(__name__)


class _Unknown(UserError):
    """gcloud's answer says nothing about what the workers would meet."""


class _Withheld(UserError):
    """The Hub has not given us a model."""


def check_tfds_is_ready(work: Work, environment: Environment, *, only_warn: bool) -> None:
    """Refuses a TFDS data set that each worker would have to prepare. It needs no network."""
    if lacking := [corpus.tfds for corpus in _tfds_corpora(work) if not is_remote(corpus.data_dir or "")]:
        with _or_warn(*[UserError] * only_warn):
            raise UserError(f"every worker would download and prepare {lacking[0]} while billed; {_PREPARE}")
    for text in work.texts:
        if text.tfds and not is_remote(_data_dir(text, environment)):
            with _or_warn(*[UserError] * only_warn):
                raise UserError(
                    f"the workers stream {text.tfds} from a bucket; copy it to one, and name that "
                    f"with data_dir or with --env {_TFDS_FOLDER}=gs://BUCKET/FOLDER"
                )


def _data_dir(text: TextConfig, environment: Environment) -> str:
    """Returns the folder in which the workers will look for a text of TFDS."""
    return text.data_dir or {**environment.plain, **environment.secrets}.get(_TFDS_FOLDER) or ""


def check_for_tpu(tpu: Tpu, work: Work, out: str, code: Code, environment: Environment) -> None:
    _log.info("Checking the key, the bucket, the data and the packages")
    seen = tpu.poll()
    hardware = known_slice((seen.spec if seen else tpu.spec).accelerator_type)
    _check_ssh_key(hardware.workers if hardware else seen.workers if seen else 1)
    if seen and seen.phase != "lost":
        account, scopes = seen.account.get("email", ""), seen.account.get("scope", [])
    else:
        account, scopes = tpu.spec.flag("--service-account"), tpu.spec.flag("--scopes").split(",")
    if any(scopes) and not any(re.search(_WRITING_SCOPE, scope) for scope in scopes):
        raise UserError(f"the TPU's scopes let it write to no bucket: {', '.join(scopes)}")
    try:
        _check_buckets(work, out, environment, account or _default_account(tpu))
    except _Unknown as error:
        _log.warning(f"Checking with your rights, which the workers' service account may lack, since {error}")
        with _or_warn(_Unknown):
            _check_buckets(work, out, environment)
    with _or_warn(TransientError):
        _check_models(work)
    with _or_warn(TransientError):
        _check_packages(code, environment)


def check_for_jobset(work: Work, out: str, code: Code, environment: Environment) -> None:
    """Checks what can be checked from here. The pods' account, token and package index may differ."""
    _log.info("Checking the bucket, the data and the packages, with your rights and not the pods'")
    with _or_warn(_Unknown, TransientError):
        _check_buckets(work, out, environment, tries=1)
    with _or_warn(_Withheld, TransientError):
        _check_models(work)
    with _or_warn(UserError):
        _check_packages(code, environment)


def check_for_slurm(work: Work) -> None:
    """Checks the job's files. A missing corpus or model only warns, as the nodes may be able to find it."""
    for name in work.inputs:
        check_file(name)
    if work.prepared:
        for need in work.needs:
            if not (as_path(os.path.expanduser(work.prepared)) / need.receipt(work.beside)).exists():
                raise _not_prepared(work.prepared)
    for name in [*work.outputs, *work.tokenizer_files, *(() if work.prepared else work.corpus_files)]:
        with _or_warn(UserError):
            check_file(locate(name, work.beside))
    for name in work.text_names:
        with _or_warn(UserError):
            if name not in DOWNLOADS and not is_remote(name):
                locate_all(name, work.beside)
    for corpus in _tfds_corpora(work):
        if not is_prepared(str(corpus.tfds), Locator(work.beside).located(corpus).data_dir):
            _log.warning(f"The GPUs will wait while {corpus.tfds} is downloaded; to spare them, {_PREPARE}")
    with _or_warn(UserError):
        _check_models(work, own_packages=True)


@contextlib.contextmanager
def _or_warn(*kinds: type[UserError]) -> Iterator[None]:
    try:
        yield
    except kinds as error:
        _log.warning(f"Going on, though {error}")


def _default_account(tpu: Tpu) -> str:
    with contextlib.suppress(gcloud.GcloudError):
        if account := gcloud.run(tpu.commands.default_account(), timeout=120).strip():
            return account
    raise _Unknown("gcloud did not name the project's default one")


def _check_buckets(work: Work, out: str, environment: Environment, account: str = "", tries: int = 5) -> None:
    def ask(missing: UserError, verb: str, *names: str) -> str:
        try:
            return with_retries(lambda: gcloud.run(gcloud.storage(verb, *names, account=account), 120), tries)
        except gcloud.GcloudOutage:
            raise
        except gcloud.GcloudError as error:
            if re.search(_MISSING, str(error)):
                raise missing from None
            if account and (right := re.search(r"storage\.objects\.\w+", str(error))):
                raise _denied(account, right[0], names[-1], writing=verb in ("cp", "rm")) from None
            raise _Unknown(str(error)) from None

    with tempfile.NamedTemporaryFile() as empty:
        probe, no_bucket = f"{out.rstrip('/')}/.launch", UserError(f"--out {out} is in no bucket that exists")
        ask(no_bucket, "cp", empty.name, probe)
        ask(no_bucket, "rm", probe)
    names = [
        re.sub(r"(?i)(\.zip)/.*", r"\1", name) for name in (*work.corpus_files, *work.inputs, *work.outputs)
    ]
    names += [f"{name.rstrip('/')}/{part}" for name in work.models for part in ("config.yaml", "checkpoints")]
    names += [*work.text_names, *work.tokenizer_files]
    data_sets = [(corpus.data_dir, corpus.tfds) for corpus in _tfds_corpora(work)]
    data_sets += [(_data_dir(text, environment), text.tfds) for text in work.texts if text.tfds]
    names += [f"{str(place).rstrip('/')}/{str(name).replace(':', '/')}" for place, name in data_sets]
    if folder := (work.prepared or "").rstrip("/"):
        for receipt in dict.fromkeys(need.receipt(work.beside) for need in work.needs):
            listed = json.loads(ask(_not_prepared(folder), "cat", f"{folder}/{receipt}"))
            names += [f"{folder}/{name}" for name in listed]
    for name in dict.fromkeys(filter(is_remote, names)):
        ask(UserError(f"{name} does not exist"), "ls", name)


def _denied(account: str, right: str, name: str, *, writing: bool) -> UserError:
    bucket, role = "/".join(name.split("/")[:3]), "objectAdmin" if writing else "objectViewer"
    return UserError(
        f"the workers' service account lacks {right} on {bucket}; to grant it: gcloud storage buckets "
        f"add-iam-policy-binding {bucket} --member=serviceAccount:{account} --role=roles/storage.{role}"
    )


def _check_ssh_key(workers: int) -> None:
    """Checks that SSH will need no terminal. For several workers, gcloud wants its key in ssh-agent."""
    key = Path.home() / ".ssh/google_compute_engine"
    listed, held = _ssh("ssh-add", "-l")
    printed, fingerprint = _ssh("ssh-keygen", "-lf", str(key))
    if listed and printed and fingerprint.split()[1] in held:
        return
    locked = key.exists() and not _ssh("ssh-keygen", "-yP", "", "-f", str(key))[0]
    make = "" if key.exists() else f"ssh-keygen -f {key}, then "
    cause = f"ssh-agent lacks its key; run {make}ssh-add {key}"
    if workers > 1 and (listed or locked):
        raise UserError(f"gcloud could not reach the workers, as {cause}")
    if locked:  # a keychain may have it
        _log.warning(f"gcloud may keep asking for a passphrase, as {cause}")


def _ssh(*command: str) -> tuple[bool, str]:
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace")
    except FileNotFoundError:
        raise UserError(f"{command[0]} is not on PATH, and gcloud needs it; install OpenSSH") from None
    return not done.returncode, done.stdout


def _tfds_corpora(work: Work) -> list[CorpusConfig]:
    """Lists the corpora that the workers would ask TFDS for."""
    corpora = (corpus for need in work.needs for corpus in need.corpora if corpus.tfds)
    return [] if work.prepared else list(dict.fromkeys(corpora))


def _not_prepared(folder: str) -> UserError:
    return UserError(f"{folder} lacks some of this job's data; run s2sjax prepare on it with --out {folder}")


def _check_models(work: Work, *, own_packages: bool = False) -> None:
    """Checks that each model can be had and used, with the workers' token. It fetches no weights."""
    for name in work.hub_models:
        try:
            find_folder(name, weights=False)
            readable = own_packages or has_safetensors(name)
        except UserError as error:
            if is_transient(error):
                raise TransientError(str(error)) from None
            raise _Withheld(f"{error} (a gated or private model needs HF_TOKEN)") from error
        if not readable:
            raise no_safetensors(name)
    work.try_models()


def _check_packages(code: Code, environment: Environment) -> None:
    """Checks that the packages resolve, with the workers' own installer and for their platform."""
    variables = {**os.environ, **environment.plain, **{k: v for k, v in environment.secrets.items() if v}}
    with tempfile.TemporaryDirectory() as folder:
        for name, content in code.files.items():
            Path(folder, name).write_bytes(content)
        target = [f"--python-version={PYTHON}", f"--python-platform={_WORKERS_PLATFORM}"]
        done = subprocess.run(
            [uv.find_uv_bin(), "pip", "compile", "-q", *target, "--constraint=constraints.txt", "-"],
            input=f"./{code.wheel_name}",
            cwd=folder,
            env=variables,
            capture_output=True,
            errors="replace",
        )
    if done.returncode:
        reason = environment.redacted(" ".join(re.sub(r"[×╰├─▶│]", " ", done.stderr).split()))
        kind = TransientError if re.search("Failed to fetch|Request failed", reason) else UserError
        raise kind(f"the workers' packages cannot be resolved: {reason[:600]}")
