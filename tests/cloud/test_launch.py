import itertools
import json
import logging
import shlex
import shutil
import subprocess
import time
from pathlib import Path
from signal import SIGHUP, SIGTERM, raise_signal

import pytest
import yaml

from s2sjax.cloud.launch import supervision
from s2sjax.cloud.launch.environment import Environment
from s2sjax.cloud.launch.gcloud import Commands
from s2sjax.cloud.launch.tpu import read_status
from s2sjax.cloud.launch.workers import Workers
from s2sjax.errors import UserError, exit_status
from tests.cloud.gcloud import DEFAULT_ACCOUNT

TPU = ("--tpu", "mine", "--zone", "us-central2-b")
ANY = ("config.yaml", "--out", "gs://bucket/run", *TPU)
JOB = (*ANY, "--hardware=v4-8", "--skip-checks")
TWO = (*JOB, "--hardware", "v4-16")
HOSTILE = 'it\'s "$(touch pwned)" `touch pwned`; é *'
SAVING = """trap 'echo >> "$CLOUD/saves"; exit 143' TERM; sleep 100 & echo ready >&2; wait"""


def test_every_worker_trains_once_with_the_users_files_and_words(cloud, caplog, tmp_path):
    corpus = Path(f"-{HOSTILE}.tsv.gz")
    corpus.write_bytes(b"pairs")
    cloud.trains(
        'printf "%s\\n" "$@" > "$CLOUD/words-$W"; echo "step 1 of $W" >&2; [ $W = 0 ] || echo BLEU 30'
    )
    out = f"gs://bucket/{HOSTILE}"
    changes = (f"--set=data.train.path={corpus}", f"--set=decode.prefix={HOSTILE}")
    assert cloud.launch("config.yaml", "--out", out, *TPU, "--hardware=v4-16", *changes) == "BLEU 30\n"
    for worker in (0, 1):
        (payload,) = cloud.folder.glob(f"disks/{worker}/s2sjax-*/config.yaml")
        config = yaml.safe_load(payload.read_text())
        carried = payload.parent / config["data"]["train"]["path"]
        assert (carried.read_bytes(), carried.suffixes) == (b"pairs", [".tsv", ".gz"])
        assert config["decode"]["prefix"] == HOSTILE
        words = ["-u", "-m", "s2sjax", "train", "config.yaml", f"--out={out}", "--distributed"]
        assert cloud.lines(f"words-{worker}") == words
        assert cloud.starts(worker) == 1  # though the stand-in sends each command twice
        assert caplog.messages.count(f"[worker {worker}] step 1 of {worker}") == 1
    assert not list(tmp_path.rglob("pwned"))
    assert cloud.holds_tpu() and "billed until it is deleted" in caplog.messages[-1]


@pytest.mark.parametrize("route", ["--create-flag=--service-account=a b", "--queued"])
def test_a_dry_run_prints_the_very_commands_that_a_launch_runs(cloud, route):
    arguments = (*JOB, "--project=ours", "--spot", "--delete", route)
    script = cloud.launch(*arguments, "--dry-run")
    assert not cloud.calls()
    cloud.launch(*arguments)
    ran = [
        call for call in cloud.calls() if '{"t1v' not in shlex.join(call)
    ]  # all but later pages of the log
    printed = [shlex.split(line) for line in script.splitlines() if not line.startswith("#")]
    assert list(dict.fromkeys(map(tuple, printed))) == list(dict.fromkeys(map(tuple, ran)))
    assert not cloud.holds_tpu()


def test_after_a_pre_emption_with_no_signal_a_new_tpu_resumes(cloud, caplog):
    cloud.trains(f"""
        if [ $N = 2 ]; then echo "resumed from $(cat "$CLOUD/bucket")" >&2; exit; fi
        if [ $W = 0 ]; then
            until [ -e "$CLOUD/starts-1" ]; do sleep 0.05; done
            echo step 200 > "$CLOUD/bucket"; touch "$CLOUD/busy" "$CLOUD/shortage" "$CLOUD/pre-emption"
        fi
        {SAVING}""")
    cloud.launch(*TWO, "--spot", "--delete")
    first, *later = cloud.calls("create")
    assert "--spot" in first and later == [first] * 2  # the first of them finds no capacity
    assert {f"[worker {worker}] resumed from step 200" for worker in (0, 1)} <= set(caplog.messages)
    assert len(cloud.lines("installs")) == 2 * 2 * 2 and not cloud.lines("saves")
    assert not cloud.holds_tpu()


def test_a_queued_tpu_that_exists_is_reused_and_when_pre_empted_replaced_by_its_like(cloud):
    create = "queued-resources create other --node-id=mine --accelerator-type=v4-8 --spot --zone=z"
    subprocess.run(["gcloud", "compute", "tpus", *create.split(), "--runtime-version=tpu-ubuntu2204-base"])
    with pytest.raises(UserError, match="mine exists as a v4-8, not a v4-16"):
        cloud.launch(*TWO, "--delete")
    cloud.trains('[ $N = 2 ] || { touch "$CLOUD/pre-emption"; sleep 100; }')
    cloud.launch(*ANY)
    _, again = cloud.calls("create")
    assert {"queued-resources", "--accelerator-type=v4-8", "--spot"} <= set(again)
    assert [call[5] for call in cloud.calls("delete")] == ["other"]


def test_a_fault_of_the_users_ends_all_workers_and_is_not_retried(cloud):
    cloud.trains(f"""
        [ $W = 1 ] || {{ {SAVING}; }}
        until grep -qs ready "$CLOUD"/disks/0/*/1.log; do sleep 0.05; done
        echo "s2sjax: training diverged" >&2; echo "a library's last words" >&2; exit 2""")
    with pytest.raises(UserError, match=r"^training diverged$"):
        cloud.launch(*TWO, "--delete")
    assert (cloud.starts(1), len(cloud.lines("saves")), cloud.holds_tpu()) == (1, 1, False)


def test_a_crash_is_retried_in_place_but_not_for_ever(cloud):
    cloud.trains("echo out of memory >&2; kill -9 $$")
    with pytest.raises(UserError, match=r"failed 3 times.*status 137: out of memory"):
        cloud.launch(*JOB)
    assert (cloud.starts(), len(cloud.calls("create")), len(cloud.lines("installs"))) == (3, 1, 2)


def test_a_failed_install_is_named_and_nothing_trains(cloud, monkeypatch):
    monkeypatch.setattr(supervision, "_MOST_OUTAGES", 1)
    (cloud.folder / "no-index").touch()
    with pytest.raises(UserError, match="could not be installed"):
        cloud.launch(*JOB)
    assert not cloud.starts()


def test_a_job_outlives_its_launcher_and_only_stop_displaces_it(cloud, caplog, monkeypatch):
    def leave_once_training():
        if "ready" in caplog.messages:
            raise KeyboardInterrupt

    cloud.trains(f"[ $N = 2 ] || {{ {SAVING}; }}")
    with monkeypatch.context() as patch:
        patch.setattr(supervision, "pause", leave_once_training)
        for _ in range(2):
            caplog.clear()
            cloud.launch(*JOB, "--delete")
    assert "Following the job that is running on mine" in caplog.messages
    Path("pairs.tsv").write_text("other\tpairs\n")
    with pytest.raises(UserError, match="training with another config, corpus or code"):
        cloud.launch(*JOB, "--delete")
    assert (cloud.starts(), cloud.lines("saves"), cloud.holds_tpu()) == (1, [], True)
    cloud.launch(*JOB, "--stop")
    assert (cloud.starts(), len(cloud.lines("saves"))) == (2, 1)


def test_a_launcher_bears_an_outage_but_does_not_undo_a_teardown(cloud, caplog, monkeypatch):
    def tear_down():
        if "ready" in caplog.messages and cloud.holds_tpu():
            cloud.launch(*TPU, "--delete")
            (cloud.folder / "outage").touch()
        time.sleep(0.05)

    cloud.trains(f'touch "$CLOUD/outage"; {SAVING}')
    monkeypatch.setattr(supervision, "pause", tear_down)
    with pytest.raises(UserError, match="deleted, and not by pre-emption") as raised:
        cloud.launch(*JOB)
    assert exit_status(raised.value) == 2
    assert (len(cloud.lines("saves")), len(cloud.calls("create")), cloud.holds_tpu()) == (1, 1, False)


@pytest.mark.parametrize(
    ("trouble", "flags", "message"),
    [
        ("shortage", (), "no more capacity in the zone .--queued waits"),
        ("refusal", ("--queued",), "the request for mine failed: over quota"),
        (
            "training-quota",
            ("--hardware=v5e-8",),
            "--hardware v5e-16 and larger draw on the quota for training",
        ),
        ("none", ("--create-flag=--colour=red",), "unrecognized arguments: --colour=red"),
    ],
)
def test_a_tpu_that_cannot_be_had_ends_with_the_reason(cloud, caplog, trouble, flags, message):
    (cloud.folder / trouble).touch()
    with pytest.raises(UserError, match=message) as raised:
        cloud.launch(*JOB, *flags)
    assert exit_status(raised.value) == (75 if trouble == "shortage" else 2)
    assert "billed" not in str(raised.value) and len(cloud.calls("create")) == 1 and not cloud.holds_tpu()


def test_a_launcher_that_cannot_look_does_not_take_the_tpu_for_gone(cloud):
    (cloud.folder / "logout").touch()
    with pytest.raises(
        UserError, match=r"an active account selected. If it exists, mine is billed.*--delete$"
    ):
        cloud.launch(*JOB)


def test_a_tpu_whose_creation_got_no_answer_is_found_and_used(cloud):
    (cloud.folder / "lost-answer").touch()
    cloud.launch(*JOB, "--delete")
    assert (cloud.starts(), len(cloud.calls("create")), cloud.holds_tpu()) == (1, 1, False)


def test_a_deletion_that_is_refused_for_good_leaves_the_command_to_try_again(cloud):
    (cloud.folder / "busy").write_text("99")
    with pytest.raises(UserError, match=r"in progress. mine is billed until it is deleted: .* --delete$"):
        cloud.launch(*JOB, "--delete")


def test_results_that_cannot_be_fetched_do_not_fail_a_job_that_is_done(cloud, caplog):
    (cloud.folder / "bucket-outage").write_text("5")
    cloud.launch(*JOB, "--delete")
    assert "try: s2sjax launch --out gs://bucket/run --fetch" in caplog.messages[-1] and not cloud.holds_tpu()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((*JOB, "--tpu=a;reboot"), "--tpu takes"),
        ((*JOB, "--tpu=--async"), "--tpu takes"),
        ((*JOB, "--tpu=root@mine"), "--tpu takes"),
        ((*JOB, "--zone=z\n"), "--zone takes"),
        ((*JOB, "--project=$(id)"), "--project takes"),
        ((*JOB, "--create-flag=second-name"), "--create-flag takes"),
        ((*JOB, "--create-flag=--project=other"), "to launch itself"),
        ((*JOB, "--out=runs/here"), "should be gs://BUCKET/FOLDER"),
        ((*JOB, "--out=gs://bucket/"), "should be gs://BUCKET/FOLDER"),
        ((*JOB, "--hardware=v5e-7"), "the sizes are v5e-1, v5e-4, v5e-8"),
        ((*JOB, "--hardware=tpu7x-8"), "only GKE"),
        ((*JOB, "--set=train.step=1"), "did you mean 'steps'"),
        ((*JOB, "--set=data.train.path=gone.tsv"), "gone.tsv is not in"),
        ((*JOB, "--set=data.train.path=-"), "standard input"),
        ((*JOB, "--set=model.pretrained=./gone/t5"), "neither a Hugging Face id nor a folder"),
        ((*ANY, "--skip-checks", "--set=parallel={strategy: mesh, fsdp: 32}"), "and a v5e-8 has 8"),
        ((*JOB, "--prepared=data"), "--prepared should be gs://"),
        ((*JOB, "--row=base"), "apply to a table"),
        ((*JOB, "--env=HF_TOKEN=hf_12345678"), "^a command line is no place for HF_TOKEN; export"),
        ((*JOB, "--env=NOT_EXPORTED"), "it is not exported"),
        ((*JOB, "--fetch=pairs.tsv"), "is a file or a run"),
        ((*JOB[1:], "--", "score", "a"), "evaluate, generate or bench suite"),
        ((*JOB[1:], "--", "generate", "org/model"), "cannot read standard input"),
        ((*JOB[1:], "--", "generate", "org/model", "--input=gone"), "gone: no such file"),
        ((*JOB[1:], "--", "generate", "org/model", "--output=a"), "go to launch's own --out"),
        ((*JOB[1:], "--", "generate", "org/model", "--input=pairs.tsv", "--beam-size=0"), "beam_size"),
        ((*JOB, "--nodes=2"), "--nodes does not apply"),
        ((*JOB, "--write=pbs"), "jobset or slurm"),
        (("config.yaml", "--tpu=mine"), "needs --out and --zone"),
        ((*TPU, "--delete", "--out=gs://bucket/run"), "--out does not apply"),
    ],
)
def test_bad_input_is_refused_before_anything_is_paid_for(cloud, arguments, message):
    with pytest.raises(UserError, match=message):
        cloud.launch(*arguments)
    assert cloud.calls() == cloud.calls("list")


def test_a_missing_gcloud_is_named(cloud):
    (cloud.folder / "bin/gcloud").unlink()
    with pytest.raises(UserError, match="gcloud is not on PATH"):
        cloud.launch(*JOB)


def test_a_request_for_several_tpus_is_never_taken_for_ours():
    node = {"name": "nodes/mine", "state": "PREEMPTED"}
    queue = {"name": "queuedResources/q", "tpu": {"nodeSpec": [{"nodeId": "mine"}, {"nodeId": "theirs"}]}}
    assert read_status("mine", [queue], [node]).queue is None
    assert read_status("min", [queue], [node]) is None


def test_a_log_arrives_whole_and_in_order_through_a_garbled_answer(cloud, caplog, monkeypatch):
    lines = [f"{number} {'é' * 400}" for number in range(400)]  # more than one answer holds
    state = cloud.folder / "s2sjax-state"
    state.mkdir()
    (state / "current").write_text(json.dumps({"attempt": 1}))
    (state / "1.log").write_text("\n".join(lines) + "\n", "utf-8")
    (state / "1.out").write_text(table := "| é |\n" * 1000, "utf-8")
    answers = []

    def ask(command, timeout):
        (remote,) = (shlex.split(flag.partition("=")[2]) for flag in command if flag.startswith("--command="))
        agent = [cloud.folder / "image/python3", Commands("a", "b").copy_agent()[5], *remote[2:]]
        answers.append(subprocess.check_output(agent, env={"HOME": cloud.folder}, text=True))
        return answers[-1].replace('"at": 4800,', "Welcome!\n{" if len(answers) == 1 else '"at": 4800,')

    monkeypatch.setattr("s2sjax.cloud.launch.workers.run", ask)
    workers = Workers(Commands("mine", "zone"), 1, Environment())
    while workers.reports()[0].more:
        pass
    assert caplog.messages == lines and len(answers) == 3 and workers.printed == table


def test_a_private_tpu_is_reached_by_a_tunnel_and_the_checks_bear_an_outage(cloud):
    (cloud.folder / "outage").touch()
    (cloud.folder / "bucket-outage").write_text("2")
    cloud.launch(*ANY, "--create-flag=--internal-ips", "--tunnel-through-iap", "--delete")
    assert cloud.starts() == 1 and cloud.waits[:3] == [10, 10, 20]
    assert "--accelerator-type=v5litepod-8" in cloud.calls("create")[0]


def test_an_outage_is_no_crash_and_is_waited_out_for_longer_each_time(cloud):
    cloud.trains('[ $N = 5 ] || exit 75; cd "$CLOUD/objects/run"; echo 30 > results.json')
    cloud.bucket.write("run/checkpoints/1/weights", b"large")
    cloud.launch(*JOB, "--delete")
    assert [wait for wait in cloud.waits if wait > 10] == [20, 40, 80]
    assert [path.name for path in Path("run-results").iterdir()] == ["results.json"]
    cloud.launch("--out=gs://bucket/run", "--fetch=again")
    assert Path("again/results.json").read_text() == "30\n"


def test_deleting_waits_until_a_request_has_been_provisioned(cloud):
    create = "queued-resources create mine --node-id=mine --accelerator-type=v4-8 --zone=z"
    subprocess.run(["gcloud", "compute", "tpus", *create.split(), "--runtime-version=tpu-ubuntu2204-base"])
    (cloud.folder / "slowness").write_text("6")
    cloud.launch(*TPU, "--delete")
    assert len(cloud.calls("delete")) > 2 and not cloud.holds_tpu()


def test_a_tpu_that_could_never_be_reached_is_deleted(cloud):
    (cloud.folder / "firewall").write_text("9")
    with pytest.raises(UserError, match=r"return code \[255\].$") as raised:
        cloud.launch(*JOB, "--delete")
    assert exit_status(raised.value) == 75 and not cloud.holds_tpu()


@pytest.mark.parametrize("fault", [KeyboardInterrupt, SIGTERM, SIGHUP, ZeroDivisionError, UserError])
def test_wherever_the_launcher_ends_nothing_is_billed_or_the_last_line_says_what_is(
    cloud, caplog, monkeypatch, fault
):
    """Just after each of gcloud's commands in turn. They are only played, to keep this quick."""
    report = {"worker": "w", "payload": None, "attempt": 0, "running": False, "more": False, "printed": 0}
    node = {"name": "mine", "state": "READY", "acceleratorType": "v4-8", "networkEndpoints": [{}]}

    def play(command, **_):
        nonlocal nodes
        nodes = {"create": [node], "delete": []}.get(command[4], nodes)
        if next(countdown) == 0:
            if isinstance(fault, int):
                raise_signal(fault)
            raise fault
        answer = {"tpu-vm list": nodes, "tpu-vm ssh": report | {"exit": 0}}.get(" ".join(command[3:5]), [])
        return subprocess.CompletedProcess(command, 0, json.dumps(answer))

    monkeypatch.setattr("s2sjax.cloud.launch.gcloud.subprocess.run", play)
    left = []
    for calls in itertools.count():
        nodes, countdown = [], itertools.count(calls, -1)
        caplog.clear()
        try:
            cloud.launch(*JOB, "--delete")
        except UserError as error:
            caplog.handler.records.append(logging.makeLogRecord({"msg": str(error)}))
        except SystemExit as error:
            assert error.code in (1, 129, 143)
        if next(countdown) >= 0:
            break
        left.append(bool(nodes))
        assert not nodes or caplog.messages[-1].endswith(f"s2sjax launch {shlex.join(TPU)} --delete")
    assert len(left) > 12 and any(left) and not all(left)


@pytest.mark.parametrize(
    ("trouble", "change", "message"),
    [
        ("other-key", "--hardware=v4-16", "ssh-agent lacks its key; run .*ssh-add"),
        ("conflict", "--spot", "packages cannot be resolved: No solution found: no libtpu$"),
        ("none", "--out=gs://buckit/run", "gs://buckit/run is in no bucket that exists"),
        ("none", "--set=data.train.path=gs://bucket/gone.tsv", "gone.tsv does not exist"),
        ("none", "--set=model.pretrained=gs://bucket/gone", "gone/config.yaml does not exist"),
        (f"denies-{DEFAULT_ACCOUNT}", "--spot", f"lacks storage.objects.create .*:{DEFAULT_ACCOUNT} --role"),
        ("denies-own", "--create-flag=--service-account=own", "--member=serviceAccount:own"),
        ("none", "--create-flag=--scopes=https://www.googleapis.com/auth/devstorage.read_only", "scopes"),
        ("none", "--set=data.train={tfds: wmt14_translate/de-en, split: train}", "run s2sjax prepare"),
        (
            "none",
            "--set=data.train={tfds: a, split: b, data_dir: 'gs://bucket/tfds'}",
            "tfds/a does not exist",
        ),
        ("none", "--prepared=gs://bucket/data", "lacks some of this job's data"),
        ("none", "--set=model.pretrained=org/gated", "401 .a gated or private model needs HF_TOKEN"),
        ("none", "--set=model.pretrained=org/old@refs/pr/1", "org/old@refs/pr/1 has no model.safetensors"),
    ],
)
def test_what_would_fail_on_the_workers_is_found_before_they_exist(
    cloud, monkeypatch, trouble, change, message
):
    def find_folder(name, weights):
        if name == "org/gated":
            raise UserError("401")

    monkeypatch.setattr("s2sjax.cloud.launch.preflight.find_folder", find_folder)
    monkeypatch.setattr("s2sjax.cloud.launch.preflight.has_safetensors", lambda _: False)
    (cloud.folder / trouble).touch()
    with pytest.raises(UserError, match=message):
        cloud.launch(*ANY, change)
    assert not cloud.calls("create") and not cloud.bucket.names()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["config.yaml", "--set=model={pretrained: run, lora: {rank: 99}}"], "model.lora.rank is 99"),
        (["--", "generate", "run", "--input=pairs.tsv", "--banned-words=Zyx"], "'Zyx' cannot be spelt"),
        (["--", "generate", "run", "--input=pairs.tsv", "--glossary=terms.tsv"], "is 'Katze' here"),
        (["--", "generate", "run", "unstarted", "--input=pairs.tsv"], "unstarted .*checkpoint"),
        (["config.yaml", "--set=model.pretrained=pickled"], "pickled has no model.safetensors"),
    ],
)
def test_a_model_here_is_tried_before_it_travels(cloud, trained, words, message):
    Path("run").symlink_to(trained)
    shutil.copytree(trained, "unstarted", ignore=shutil.ignore_patterns("checkpoints"))
    Path("terms.tsv").write_text("a dog\tHund\na  dog\tKatze\n")
    Path("pickled").mkdir()
    for name in ("config.json", "pytorch_model.bin"):
        Path("pickled", name).touch()
    with pytest.raises(UserError, match=message):
        cloud.launch(*ANY[1:], *words)
    assert not cloud.calls("create")


def test_a_bucket_is_tried_as_the_workers_account_and_failing_that_as_the_user(cloud, caplog):
    (cloud.folder / "denies-user").touch()
    (cloud.folder / "denies-own").touch()
    cloud.launch(*ANY)  # the user need have no rights of their own
    cloud.launch(*ANY, "--create-flag=--service-account=own")  # and a TPU that exists keeps its account
    assert "your rights" not in caplog.text
    (cloud.folder / "denies-user").unlink()
    (cloud.folder / "no-impersonation").touch()
    with pytest.raises(UserError, match=r"gone.tsv does not exist. mine is billed"):
        cloud.launch(*ANY, "--set=data.train.path=gs://bucket/gone.tsv")
    assert "Checking with your rights" in caplog.text


def test_a_dry_run_only_warns_of_data_that_is_not_ready(cloud, caplog):
    assert "create" in cloud.launch(*ANY, "--set=data.train={tfds: a, split: b}", "--dry-run")
    assert "run s2sjax prepare" in caplog.text


def test_variables_reach_the_workers_and_no_secret_is_left_anywhere(cloud, caplog, monkeypatch, tmp_path):
    monkeypatch.setenv("HF_TOKEN", token := "hf_only_in_memory")
    monkeypatch.setenv("OURS", HOSTILE)
    monkeypatch.setenv("NOT_NAMED", "stays here")
    cloud.trains('echo "$HF_TOKEN $OURS $PLAIN ${NOT_NAMED-none} ${#HF_TOKEN}"; echo "a leak: $OURS" >&2')
    arguments = (*JOB, "--set=model.pretrained=org/gated", "--env=OURS", "--env=PLAIN=a=b")
    assert token not in cloud.launch(*arguments, "--dry-run")
    assert cloud.launch(*arguments) == f"$HF_TOKEN $OURS a=b none {len(token)}\n"
    assert "a leak: $OURS" in caplog.messages
    holding = [path for path in tmp_path.rglob("*") if path.is_file() and token.encode() in path.read_bytes()]
    assert [path.name for path in holding] == ["1.out"]  # on the worker, where this job itself printed it
