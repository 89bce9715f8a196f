import asyncio
import contextlib
import socket
import threading

import pytest
import uvicorn

import s2sjax
from s2sjax.server.app import create_app
from s2sjax.server.service import Service


@pytest.fixture(scope="session")
def model(trained):
    return s2sjax.load(trained, source_language="en", target_language="fr", translation=True, batch_size=2)


@pytest.fixture
def serving():
    """Gives a function that serves a model on a free port of this machine, and returns its address."""

    def serve(model, key=None, places=8):
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        app = create_app(Service(model, "demo", key, 1000, asyncio.Semaphore(places)))
        server = uvicorn.Server(uvicorn.Config(app, http="h11", ws="none", log_config=None))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        stack.callback(thread.join)
        stack.callback(setattr, server, "should_exit", True)
        return f"http://127.0.0.1:{listener.getsockname()[1]}/"

    with contextlib.ExitStack() as stack:
        yield serve
