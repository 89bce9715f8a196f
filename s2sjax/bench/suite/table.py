"""The suite's record as a page of Markdown."""

from collections.abc import Mapping, Sequence
from typing import Any

from s2sjax.bench.suite import plan
from s2sjax.machine import in_words

Row = Mapping[str, Any]


def as_markdown(record: Mapping[str, Any]) -> str:
    machine, size, rows = record["machine"], plan.Size(**record["size"]), record["parts"]
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    peaks = "".join(
        f" In {precision}, utilisation is of a {peak['peak_is']} {peak['peak_flops'] / 1e9:,.0f} GFLOP/s."
        for precision, peak in record["peaks"].items()
    )
    verdict = "Every check that ran has passed." if record["finished"] else "The run has not finished."
    sections = [
        f"# s2sjax on {in_words(machine)}",
        f"{record['seconds']} seconds, with {versions}.",
        "\n".join(f"- **Fault:** {fault}" for fault in record["faults"]) or verdict,
        "## Decoding",
        f"A random T5 of width {size.width}, with {size.layers} layers in each half and {size.vocab_size:,} "
        f"words. The beam is {plan.BEAM_SIZE}, and sources and outputs have {plan.SENTENCE} tokens, "
        f"but for outputs of varied lengths, which have from 1 to {plan.SENTENCE}. Every system decodes raw.",
        _table([row for row in rows if row["task"] == "decoding"], "same outputs"),
        "## Training",
        f"`{size.preset}` without dropout. A batch is counted in packed, padded rows of {size.row_length} "
        f"tokens, and a rate leaves the padding out.{peaks}",
        _table([row for row in rows if row["task"] == "training"], "utilisation"),
    ]
    missed = [
        row.get("reason") or f"{row['name']} was not reached" for row in rows if row["status"] != "done"
    ]
    if missed:
        sections += ["## Not measured", "\n".join(f"- {reason}" for reason in dict.fromkeys(missed))]
    return "\n\n".join(sections) + "\n"


def _work(row: Row) -> object:
    return row["precision"], row["batch"], row["option"] == plan.VARIED


def _table(rows: Sequence[Row], own_title: str) -> str:
    """Tabulates the rows, each with its speed relative to plain s2sjax at that precision and batch size."""
    rows = [row for row in rows if "tokens_per_second" in row]
    plain = [row for row in rows if row["system"] == "s2sjax" and row["option"] in ("", plan.VARIED)]
    bases = {_work(row): row["tokens_per_second"] for row in plain}
    lines = [
        [
            "system",
            "precision",
            "batch",
            "tokens/s",
            "spread",
            "of s2sjax",
            "live rows",
            own_title,
            "error",
            "checks",
        ]
    ]
    for row in rows:
        rate, base = row["tokens_per_second"], bases.get(_work(row))
        checks = row.get("checks", [])
        if "differing_outputs" in row:
            own = f"{plan.CHECKED_SENTENCES - row['differing_outputs']} of {plan.CHECKED_SENTENCES}"
        else:
            own = f"{row['utilisation']:.1%}" if "utilisation" in row else ""
        lines.append(
            [
                ", ".join(filter(None, (row["system"], row["option"]))),
                row["precision"],
                str(row["batch"]),
                f"{rate:,.0f}",
                "{:,.0f}-{:,.0f}".format(*row["spread"]),
                f"{rate / base:.2f}x" if base else "",
                f"{row['live_rows']:.0%}" if row.get("live_rows") else "",
                own,
                "".join(f"{each['value']:.1e}" for each in checks if each["name"].startswith("error")),
                "none" if not checks else "passed" if all(each["passed"] for each in checks) else "FAILED",
            ]
        )
    lines = [
        list(line)
        for line in zip(*(column for column in zip(*lines, strict=True) if any(column[1:])), strict=True)
    ] or lines
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
