"""`s2sjax serve`."""

import asyncio
import socket
from typing import Annotated, Any

from typer import Option

from s2sjax import machine
from s2sjax.cli.decode_options import Checkpoint, Models, load_model, with_decode_options
from s2sjax.errors import UserError


@with_decode_options
def serve(
    models: Models,
    host: Annotated[str, Option(help="Any address but this machine's own needs an API key.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any that is free.")] = 5000,
    api_key: Annotated[str | None, Option(envvar="S2SJAX_API_KEY", help="What clients must send.")] = None,
    max_characters: Annotated[int, Option(min=1, help="The most text in one request.")] = 100_000,
    max_requests: Annotated[int, Option(min=1, help="While so many are under way, others get 429.")] = 128,
    checkpoint: Checkpoint = "best",
    *,
    options: dict[str, Any],
) -> None:
    """Answer LibreTranslate's and OpenAI's clients, and show a page on which to try the model."""
    machine.prepare_process()
    try:
        from s2sjax.server import app
    except ModuleNotFoundError as error:
        raise UserError(f"serve needs {error.name}: pip install 's2sjax[serve]'") from None
    if not (api_key or app.LOOPBACK.fullmatch(host)):
        raise UserError(f"others can reach {host!r}, so set a key in S2SJAX_API_KEY or with --api-key")
    listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    model, places = load_model(models, checkpoint, options), asyncio.Semaphore(max_requests)
    app.run(app.Service(model, "+".join(models), api_key, max_characters, places), listener)
