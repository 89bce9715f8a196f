"""Reports how far a run has come, from its files. It writes nothing, so the run may be going on."""

import datetime
import time
from pathlib import Path
from typing import Any

from s2sjax.errors import UserError
from s2sjax.files import explain_read_faults, modified_time, read_bytes
from s2sjax.metrics.display import format_scores
from s2sjax.runs.folder import RunFolder

Status = dict[str, Any]


def read_status(name: str) -> Status:
    """Reads the status of a run, or of a table: its runs, and its finished passes over test sets."""
    folder = RunFolder(name)
    with explain_read_faults(name):
        if folder.holds_run():
            return _of_run(folder)
        if not (work := folder.path / "work").exists():
            raise UserError(f"{name} holds no run or table yet")
        records = sorted(work.glob("outputs/*/record.json"))
        return {
            "runs": {
                config.parent.name: _of_run(RunFolder(config.parent))
                for config in sorted(work.glob("runs/*/config.yaml"))
            },
            "decoded": [record.parent.name for record in records],
            "tables": [read_bytes(path).decode() for path in sorted(folder.path.glob("*.md"))],
            "last_written": _last_written(
                [*records, *folder.path.glob("*.json"), *work.glob("runs/*/metrics.jsonl")]
            ),
        }


def _of_run(folder: RunFolder) -> Status:
    planned, records = folder.read_config()["train"]["steps"], folder.read_records()
    results, saved = folder.read_json("results.json") or {}, folder.checkpoint_steps()
    finished = results.get("planned_steps") == planned
    validated = [record for record in records if "valid_loss" in record]
    return {
        "finished": finished,
        "step": max([0, *(record["step"] for record in records), *saved]),
        "planned_steps": planned,
        "checkpoint": max(saved, default=None),
        "loss": next((record["loss"] for record in reversed(records) if "loss" in record), None),
        "validation": {
            key.removeprefix("valid_"): value
            for record in validated[-1:]
            for key, value in record.items()
            if key.startswith(("valid_", "step"))
        },
        "scores": {split: results[split] for split in ("valid", "test") if finished and split in results},
        "last_written": _last_written(
            [folder.path / name for name in ("config.yaml", "metrics.jsonl", "results.json")]
        ),
    }


def _last_written(paths: list[Path]) -> str | None:
    if not (times := [modified_time(path) for path in paths if path.exists()]):
        return None
    return datetime.datetime.fromtimestamp(max(times), datetime.UTC).isoformat(timespec="seconds")


def format_status(status: Status) -> str:
    if "runs" in status:
        parts = [f"{name}\n{format_status(run)}" for name, run in status["runs"].items()]
        rows = [line for table in status["tables"] for line in table.splitlines() if line.startswith("|")]
        decoded = f"Passes over a test set finished: {len(status['decoded'])}"
        return "\n\n".join([*parts, "\n".join([decoded, *rows, _sign_of_life(status)])])
    step = f"step {status['step']:,} of {status['planned_steps']:,}"
    saved = "no checkpoint yet" if status["checkpoint"] is None else f"checkpoint {status['checkpoint']:,}"
    loss = "" if status["loss"] is None else f", loss {status['loss']:.3f}"
    lines = [f"{'Finished at' if status['finished'] else 'At'} {step}{loss}, {saved}"]
    if validation := dict(status["validation"]):
        at = validation.pop("step")
        lines.append(f"Validated at step {at:,}: {', '.join(f'{k} {v:.2f}' for k, v in validation.items())}")
    for split, scores in status["scores"].items():
        lines.append(format_scores({f"{split} {name}": entry for name, entry in scores.items()}))
    return "\n".join([*lines, _sign_of_life(status)])


def _sign_of_life(status: Status) -> str:
    if not (moment := status["last_written"]):
        return "No sign of life yet"
    seconds = max(0, round(time.time() - datetime.datetime.fromisoformat(moment).timestamp()))
    return f"Last sign of life: {moment}, {datetime.timedelta(seconds=seconds)} ago"
