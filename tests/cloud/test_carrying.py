"""What goes to the workers: the code, and a job in each of its forms."""

import base64
import contextlib
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import typer
import yaml
from packaging.requirements import Requirement

from s2sjax.cli import launched
from s2sjax.cli.launch_jobs import JobOptions, read_submission
from s2sjax.cloud.launch.job import pack
from s2sjax.cloud.launch.wheel import Code, this_code
from s2sjax.errors import UserError
from s2sjax.runs.checkpoints import read_weights
from s2sjax.runs.folder import RunFolder
from s2sjax.tables.needs import needs_of
from s2sjax.tables.plan import plan
from s2sjax.tables.table_file import read_table
from tests.cloud.conftest import program
from tests.cloud.test_launch import HOSTILE, TWO
from tests.reproduce import tables

REMOTE = "--set=data.train.path=gs://bucket/pairs.tsv"
JOBSET = ("config.yaml", "--write=jobset", "--out=gs://bucket/run", "--tpu=mine", "--hardware=v4-8")
UNCHECKED = (*JOBSET, "--skip-checks")


def test_pip_installs_the_wheel_and_the_installed_copy_sends_the_same_one(tmp_path):
    code = this_code()
    (tmp_path / code.wheel_name).write_bytes(code.wheel)
    install = ["install", "--no-index", "--no-deps", "--no-compile", "--target=site", code.wheel_name]
    subprocess.run([sys.executable, "-m", "pip", "--isolated", "-q", *install], cwd=tmp_path, check=True)
    assert (tmp_path / "site/bin/s2sjax").exists() and (
        tmp_path / "site/s2sjax/data/multi30k.sha256"
    ).exists()
    send = (
        "from s2sjax.cloud.launch import wheel as w; open('again', 'wb').write(w.this_code().wheel); print(w)"
    )
    where = subprocess.check_output([sys.executable, "-c", send], cwd=tmp_path, env={"PYTHONPATH": "site"})
    assert b"/site/s2sjax/" in where and (tmp_path / "again").read_bytes() == code.wheel


@pytest.mark.parametrize("checkout", [True, False])
def test_the_workers_get_jax_for_tpus_at_our_version_and_no_other_extra(tmp_path, monkeypatch, checkout):
    import jax

    if not checkout:  # the installer's record is then all that there is
        monkeypatch.setattr(
            "s2sjax.cloud.launch.wheel.__file__", str(tmp_path / "s2sjax/cloud/launch/wheel.py")
        )
    code = this_code()
    (tmp_path / "wheel").write_bytes(code.wheel)
    about = zipfile.Path(
        tmp_path / "wheel", code.wheel_name.replace("-py3-none-any.whl", ".dist-info/METADATA")
    )
    needs = [Requirement(line) for line in re.findall("Requires-Dist: (.*)", about.read_text())]
    assert Requirement("jax[tpu]") in needs and {"flax", "torch"} & {need.name for need in needs} == {"flax"}
    assert f"jax=={jax.__version__}" in code.constraints.split()


def carried(words, **options):
    context = typer.Context(program())
    return read_submission(context, words, JobOptions("gs://bucket/run", **options)).portable()


def test_only_what_the_workers_cannot_fetch_is_carried(cloud, monkeypatch, tmp_path):
    monkeypatch.setenv("S2SJAX_DATA", str(tmp_path / "empty"))
    monkeypatch.setattr("pooch.retrieve", lambda *_: pytest.fail("it is for the workers to download"))
    Path("t5").mkdir()
    for name in ("config.json", "model.safetensors", "pytorch_model.bin"):
        Path("t5", name).touch()
    data = {
        "train": {"tfds": "wmt14_translate/de-en", "split": "train"},
        "valid": {"source": "multi30k/raw/val.en.gz", "target": "gs://bucket/val.de"},
    }
    job = carried(["config.yaml"], changes=[f"data={json.dumps(data)}", "model.pretrained=t5"])
    assert yaml.safe_load(job.written["config.yaml"]) == {
        "data": data,
        "model": {"pretrained": "files/model"},
    }
    assert list(job.files) == ["files/model/config.json", "files/model/model.safetensors"]
    Path("second.de").touch()
    data["valid"]["references"] = ["second.de"]
    job = carried(["config.yaml"], changes=[f"data={json.dumps(data)}"])
    references = yaml.safe_load(job.written["config.yaml"])["data"]["valid"]["references"]
    assert references == [*job.files] == ["files/valid-target-2.de"]


def test_every_corpus_of_a_list_is_carried_with_its_tag(cloud):
    Path("second.tsv").write_text("c\td\n")
    corpora = "[&a {path: pairs.tsv, tag: <2de>}, {path: second.tsv, weight: 3}, *a]"
    job = carried(["config.yaml"], changes=[f"data.train={corpora}"])
    there = yaml.safe_load(job.written["config.yaml"])["data"]["train"]
    assert [job.files[corpus.pop("path")].name for corpus in there] == [
        "pairs.tsv",
        "second.tsv",
        "pairs.tsv",
    ]
    assert there == [{"tag": "<2de>"}, {"weight": 3}, {"tag": "<2de>"}]


def on_a_worker(job, monkeypatch, tmp_path):
    monkeypatch.chdir(shutil.copytree(pack(job, Code("s2sjax.whl", b"", "")), tmp_path / "worker"))
    for name, value in job.variables.items():
        monkeypatch.setenv(name, value)


def test_a_run_that_is_continued_travels_and_a_revision_or_a_bucket_is_only_named(
    cloud, trained, monkeypatch, tmp_path
):
    def section(job):
        return yaml.safe_load(job.written["config.yaml"])["model"]

    for name in ("org/model@v1.0", "gs://bucket/earlier"):
        assert section(carried(["config.yaml"], changes=[f"model.pretrained={name}"])) == {"pretrained": name}
    job = carried(["config.yaml"], changes=[f"model={{pretrained: {trained}, lora: {{rank: 2}}}}"])
    on_a_worker(job, monkeypatch, tmp_path)
    assert section(job)["lora"] == {"rank": 2}
    np.testing.assert_equal(*(read_weights(RunFolder(run)) for run in (section(job)["pretrained"], trained)))


def test_a_glossary_or_a_list_of_outputs_travels_with_a_config_and_with_a_command(cloud):
    Path("terms.tsv").write_text("dog\tHund\n")
    job = carried(["config.yaml"], changes=["decode.glossary=terms.tsv"])
    assert yaml.safe_load(job.written["config.yaml"])["decode"] == {"glossary": {"dog": "Hund"}}
    for flag in ("--glossary", "--allowed"):
        job = carried(["generate", "org/model", "--input=gs://bucket/in", flag, "terms.tsv"])
        assert job.files == {job.arguments[-1].removeprefix(f"{flag}="): Path("terms.tsv").absolute()}
    job = carried(["config.yaml"], changes=["decode.allowed=terms.tsv"])
    assert job.files[yaml.safe_load(job.written["config.yaml"])["decode"]["allowed"]].name == "terms.tsv"


def test_a_carried_table_names_the_same_work_and_finds_its_files(cloud, monkeypatch, tmp_path):
    def seen(path):
        cells = plan(read_table(path, "small"))
        return [cell.trial(0).key for cell in cells], [need.receipt(path) for need in needs_of(cells)]

    (ours := tmp_path / "ours/paper").mkdir(parents=True)
    base = tables.tiny_table(ours)
    tables.saved(base, ours.parent, "base.yaml")
    Path("terms.tsv").write_text("dog\tHund\n")
    recipe = {"train": {"steps": 90}, "decode": {"glossary": "terms.tsv"}}
    path = tables.saved(base | {"like": "../base.yaml", "recipe": recipe}, ours)
    here, job = seen(path), carried([str(path)], scale="small", rows=["model"])
    on_a_worker(job, monkeypatch, tmp_path)
    shutil.rmtree(ours.parent)
    assert seen(Path(job.arguments[3])) == here and Path("terms.tsv").is_file()
    assert {"reproduce", "--scale=small", "--row=model", "--distributed"} <= set(job.arguments)


def test_a_carried_command_leaves_what_it_would_have_given_here(
    cloud, trained, monkeypatch, tmp_path, capsys
):
    texts = [f"--source={trained}/test/source.txt", "--reference", f"{trained}/test/reference.txt"]
    job = carried(["evaluate", str(trained), *texts, "--json"])
    assert not any(str(trained) in word for word in job.arguments)
    on_a_worker(job, monkeypatch, tmp_path)
    monkeypatch.setattr(launched, "as_one_of_hosts", lambda *_, **__: contextlib.nullcontext())
    monkeypatch.setattr("s2sjax.machine.prepare_process", lambda: None)
    launched.launched(str(out := tmp_path / "out"), job.arguments[3:])
    assert (out / "output.txt").read_text() == (trained / "test/output.txt").read_text()
    assert json.loads((out / "scores.json").read_text()) == json.loads(capsys.readouterr().out)


def test_two_workers_generate_what_one_machine_does_and_it_comes_back(cloud, trained, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as free:
        monkeypatch.setenv("CLOUD_PORT", str(free.getsockname()[1]))
    cloud.runs_s2sjax()
    cloud.launch(*TWO[1:], "--delete", "--", "generate", trained, "--input", trained / "test/source.txt")
    assert Path("run-results/output.txt").read_text() == (trained / "test/output.txt").read_text()
    assert (cloud.starts(0), cloud.starts(1), cloud.holds_tpu()) == (1, 1, False)


def test_a_suite_that_meets_faults_runs_once_and_its_results_come_back(cloud):
    cloud.runs_s2sjax()
    with pytest.raises(UserError, match="the suite met faults"):
        cloud.launch(*TWO[1:], "--delete", "--", "bench", "suite", "--minutes=0.0001")
    assert (
        "no result of s2sjax was checked" in json.loads(Path("run-results/suite.json").read_text())["faults"]
    )
    assert (cloud.starts(0), cloud.holds_tpu()) == (1, False)


def pod_of(jobset):
    return jobset["spec"]["replicatedJobs"][0]["template"]["spec"]["template"]["spec"]


@pytest.mark.parametrize(
    ("hardware", "label", "topology", "workers", "chips"),
    [
        ("v5e-1", "tpu-v5-lite-podslice", "1x1", 1, 1),
        ("v5e-32", "tpu-v5-lite-podslice", "4x8", 8, 4),
        ("v6e-8", "tpu-v6e-slice", "2x4", 2, 4),
        ("v4-64", "tpu-v4-podslice", "2x4x4", 8, 4),
        ("tpu7x-16", "tpu7x", "2x2x2", 2, 4),
    ],
)
def test_a_jobset_asks_for_the_whole_slice(cloud, hardware, label, topology, workers, chips):
    manifest = cloud.launch(*UNCHECKED, f"--hardware={hardware}", "--spot", REMOTE)
    jobset, _ = yaml.load_all(manifest, yaml.CSafeLoader)
    job, pod = jobset["spec"]["replicatedJobs"][0]["template"]["spec"], pod_of(jobset)
    assert (job["parallelism"], job["completions"], job["backoffLimit"]) == (workers, workers, 0)
    assert pod["containers"][0]["resources"]["limits"] == {"google.com/tpu": chips}
    assert pod["hostNetwork"] and pod["containers"][0]["securityContext"] == {"privileged": True}
    assert pod["nodeSelector"] == {
        "cloud.google.com/gke-tpu-accelerator": label,
        "cloud.google.com/gke-tpu-topology": topology,
        "cloud.google.com/gke-spot": "true",
    }


def test_a_jobset_for_autopilot_has_nothing_that_it_forbids_and_no_secret(cloud, caplog, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_only_in_memory")
    manifest = cloud.launch(*UNCHECKED, "--autopilot", REMOTE, "--set=model.pretrained=a/b", "--env=A=$(B)")
    assert not re.search("hostNetwork|privileged|hf_only", manifest + caplog.text)
    secret = {"secretKeyRef": {"name": "mine-hf-token", "key": "value", "optional": True}}
    variables = pod_of(next(yaml.load_all(manifest, yaml.CSafeLoader)))["containers"][0]["env"]
    assert variables == [{"name": "A", "value": "$$(B)"}, {"name": "HF_TOKEN", "valueFrom": secret}]
    assert "secret generic mine-hf-token" in caplog.text
    assert caplog.messages[-1].endswith("kubectl delete jobset,configmap mine")


def test_a_slice_of_eight_can_be_one_node(cloud):
    manifest = cloud.launch(*UNCHECKED, "--hardware=v5e-8", "--nodes=1", REMOTE)
    assert "parallelism: 1\n" in manifest and "google.com/tpu: 8\n" in manifest
    with pytest.raises(UserError, match="a v5e-8 has 1 or 2 nodes, not 4"):
        cloud.launch(*UNCHECKED, "--hardware=v5e-8", "--nodes=4", REMOTE)


def test_a_jobset_is_checked_where_gcloud_is_and_written_where_it_is_not(cloud, caplog):
    with pytest.raises(UserError, match=r"pairs.tsv does not exist"):
        cloud.launch(*JOBSET, REMOTE)
    (cloud.folder / "bin/gcloud").unlink()
    (cloud.folder / "conflict").touch()
    assert cloud.launch(*JOBSET, REMOTE) == cloud.launch(*UNCHECKED, REMOTE)
    assert "gcloud is not on PATH" in caplog.text and "cannot be resolved" in caplog.text


def test_a_jobsets_container_installs_this_code_and_trains(cloud, monkeypatch):
    code = this_code()
    monkeypatch.setattr("s2sjax.cloud.launch.wheel.this_code", lambda: code)
    arguments = (*UNCHECKED, f"--out=gs://b1/{HOSTILE}")
    with pytest.raises(UserError, match=r"cannot carry .*pairs.tsv"):
        cloud.launch(*arguments)
    jobset, files = yaml.load_all(cloud.launch(*arguments, REMOTE), yaml.CSafeLoader)
    items = pod_of(jobset)["volumes"][0]["configMap"]["items"]
    mounted = {item["path"]: base64.b64decode(files["binaryData"][item["key"]]) for item in items}
    assert mounted[code.wheel_name] == code.wheel
    assert sum(map(len, mounted.values())) < 2**20  # a ConfigMap's limit
    assert b"gs://bucket/pairs.tsv" in mounted["config.yaml"]
    (container,) = pod_of(jobset)["containers"]
    expanded = [re.sub(r"\$(\$)|\$\(.*?\)", r"\1", word) for word in container["command"]]  # as by Kubernetes
    for name in ("pip", "python"):
        cloud.script(f"bin/{name}", 'printf "%s\\n" "$@"')
    words = subprocess.check_output(expanded, executable="/bin/sh", encoding="utf-8").splitlines()
    assert code.wheel_name in words and words[-2:] == [f"--out=gs://b1/{HOSTILE}", "--distributed"]


@pytest.mark.parametrize(
    ("status", "requeued"),
    [(0, []), (2, []), (143, ["requeue 7"]), (75, ["requeue 7", "update JobId=7 StartTime=now+2minutes"])],
)
def test_a_slurm_script_runs_a_task_a_gpu_and_queues_again_if_cut_short(cloud, tmp_path, status, requeued):
    arguments = (f"--out={HOSTILE}", f"--set=decode.prefix={HOSTILE}", "--nodes=2", "--gpus=4")
    script = cloud.launch("config.yaml", "--write=slurm", *arguments, f"--env=A={HOSTILE}", "--env=CLOUD")
    asked = set(re.findall("#SBATCH (.*)", script))
    assert {"--nodes=2", "--gpus-per-node=4", "--ntasks-per-node=4"} <= asked
    cloud.script("bin/srun", f'printf "%s\\n" "$@" "$A" > "$CLOUD/words"; exit {status}')
    cloud.script("bin/scontrol", 'echo "$@" >> "$CLOUD/control"')
    node = os.environ | {"SLURM_JOB_ID": "7", "PATH": f"{os.environ['PATH']}:/usr/bin:/bin"}
    assert subprocess.call(["/bin/sh", "-c", script], env=node) == status
    words = ["train", str(tmp_path / "config.yaml"), arguments[0], "--distributed", arguments[1], HOSTILE]
    assert (cloud.lines("words")[-6:], cloud.lines("control")) == (words, requeued)
    assert os.environ["CLOUD"] not in script


def test_a_slurm_job_that_cannot_resume_is_not_queued_again_at_the_time_limit(cloud):
    script = cloud.launch("--write=slurm", "--out=suite", "--", "bench", "suite")
    assert "--ntasks-per-node=1" in script and "--signal" not in script and "143" not in script


@pytest.mark.parametrize(
    ("variables", "runs"),
    [
        ({"HOSTNAME": "t1v-n-0-w-0"}, True),
        ({"HOSTNAME": "t1v-n-0-w-10"}, False),
        ({"HOSTNAME": "gpu-w-3"}, True),
        ({"JOB_COMPLETION_INDEX": "1"}, False),
    ],
)
def test_the_suite_takes_one_chip_of_the_first_worker(monkeypatch, tmp_path, variables, runs):
    seen = []
    monkeypatch.setattr(launched, "_call", lambda _: (seen.append(os.environ["TPU_PROCESS_BOUNDS"]), ""))
    monkeypatch.setattr(os, "environ", os.environ | variables)
    launched.launched(str(tmp_path), ["bench", "suite"])
    assert seen == ["1,1,1"] * runs
