"""Temporal's development server on loopback, and a worker that runs one workflow on it."""

import asyncio
import subprocess
import uuid
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

INSTALL = [Path(__file__).resolve().parents[3] / "stack/install.sh", "temporal-1.7.0"]


@contextmanager
def dev_server():
    """Yields the server's address."""
    from temporalio.testing import WorkflowEnvironment

    folder = subprocess.run(INSTALL, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()
    start = WorkflowEnvironment.start_local(
        ip="127.0.0.1",
        ui=False,
        dev_server_existing_path=f"{folder}/temporal",
        dev_server_log_level="never",
        dev_server_extra_args=["--dynamic-config-value", "frontend.enableServerVersionCheck=false"],
    )
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        server = runner.run(start)
        try:
            yield server.client.service_client.config.target_host
        finally:
            runner.run(server.shutdown())


async def execute(address, app, url, prompt, *, workflow=None, cache=0, **options):
    """Run a workflow of `app` to its end, then replay all of it.

    With a `cache` of 0, the worker also replays it from the start after each activity.
    """
    from temporalio.client import Client
    from temporalio.worker import Replayer, Worker

    workflow, name = workflow or app.Ask, str(uuid.uuid4())
    plugins = app.plugins(url)
    client = await Client.connect(address, plugins=plugins)
    async with Worker(
        client,
        task_queue=name,
        workflows=[workflow],
        activities=app.ACTIVITIES,
        max_cached_workflows=cache,
        debug_mode=True,  # Or a loaded machine is taken for a deadlock.
        **options,
    ):
        handle = await client.start_workflow(
            workflow.run,
            prompt,
            id=name,
            task_queue=name,
            task_timeout=timedelta(seconds=100),
            execution_timeout=timedelta(seconds=200),
        )
        ended = asyncio.ensure_future(handle.result())
        while not ended.done():
            await asyncio.wait([ended], timeout=0.5)
            history = await handle.fetch_history()
            for event in history.events:
                if event.HasField("workflow_task_failed_event_attributes"):
                    ended.cancel()
                    failure = event.workflow_task_failed_event_attributes.failure
                    raise AssertionError(f"Temporal would retry this for ever: {failure}")
    replayer = Replayer(workflows=[workflow], plugins=plugins, debug_mode=True, **options)
    await replayer.replay_workflow(await handle.fetch_history())
    return ended.result()
