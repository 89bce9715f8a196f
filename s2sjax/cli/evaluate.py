"""`s2sjax evaluate`."""

import json
import os
from typing import Annotated, Any

import typer

from s2sjax.cli.aligned_files import read_aligned
from s2sjax.cli.decode_options import Models, load_generator, with_decode_options
from s2sjax.cli.score_options import (
    Baseline,
    Encoding,
    Json,
    Lowercase,
    MaxOrder,
    Metric,
    References,
    Tokenize,
)


@with_decode_options
def evaluate(
    models: Models,
    source: Annotated[str, typer.Option(metavar="FILE", help="One source a line.")],
    references: References,
    output: Annotated[str | None, typer.Option(metavar="FILE", help="Keep the outputs here.")] = None,
    metrics: Metric = None,
    perplexity: Annotated[
        bool, typer.Option("--perplexity", help="Add that of the first reference.")
    ] = False,
    by_length: Annotated[bool, typer.Option("--by-length", help="Add scores by source length.")] = False,
    baseline: Baseline = None,
    tokenize: Tokenize = "13a",
    lowercase: Lowercase = False,
    max_order: MaxOrder = 4,
    encoding: Encoding = "utf-8",
    as_json: Json = False,
    **options: Any,
) -> None:
    """Decode a test set and score the outputs."""
    from s2sjax.data.lines import as_lines
    from s2sjax.data.output import check_apart, replacing
    from s2sjax.metrics import scoring
    from s2sjax.metrics.display import format_scores

    scoring.check_metrics(metrics or ())
    settings = scoring.ScoreOptions.parse(
        {"tokenize": tokenize, "lowercase": lowercase, "max_order": max_order}
    )
    check_apart(output, [source, *references, baseline])
    lines = read_aligned([source, *references, baseline], encoding)
    with replacing(output or os.devnull) as stream:
        generator = load_generator(models, options)
        outputs = generator.generate(lines[source])
        stream.write(as_lines(outputs))
    scores = scoring.score(
        outputs,
        [lines[path] for path in references],
        metrics or scoring.DEFAULT_METRICS,
        settings,
        baseline=lines[baseline] if baseline else None,
        sources=lines[source] if by_length else None,
    )
    if perplexity:
        from s2sjax.inference.likelihood import perplexity_score

        scores["perplexity"] = perplexity_score(generator.score(lines[source], lines[references[0]]))
    print(json.dumps(scores, indent=2) if as_json else format_scores(scores))
