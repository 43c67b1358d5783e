"""A real Jupyter kernel, for tests of what a notebook's user sees."""

import sys
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
from jobs import LIMIT


@contextmanager
def kernel(jobs):
    """Gives `cell(code, interrupt_at=None, typed=())`, which runs a cell and gives its outcome."""
    pytest.importorskip("ipykernel")
    from jupyter_client import KernelManager

    folder = str(jobs.folder)
    manager = KernelManager(transport="ipc", ip=f"{folder}/kernel", connection_file=f"{folder}/k")
    manager.kernel_spec.argv[0] = sys.executable
    manager.start_kernel(env={**jobs.environment, "IPYTHONDIR": folder})
    client = manager.client()

    def cell(code, interrupt_at=None, typed=()):
        outcome, typed = SimpleNamespace(text="", data={}), iter(typed)

        def show(message):
            text = message["content"].get("text", "")
            outcome.text += text
            outcome.data |= message["content"].get("data", {})
            if interrupt_at and interrupt_at in text:
                manager.interrupt_kernel()

        reply = client.execute_interactive(
            code,
            output_hook=show,
            allow_stdin=True,
            stdin_hook=lambda request: client.input(next(typed)),
            timeout=LIMIT,
            stop_on_error=False,  # or the kernel drops the cells that come right after an error
        )["content"]
        outcome.error, outcome.traceback = reply.get("ename"), "".join(reply.get("traceback", ()))
        return outcome

    try:
        client.start_channels()
        client.wait_for_ready(LIMIT)
        yield cell
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
