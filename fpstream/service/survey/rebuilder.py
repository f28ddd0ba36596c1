"""Runs the rebuild worker as a child process."""

import asyncio
import contextlib

import msgspec

from fpstream.service import children
from fpstream.service.survey import rebuild

TIMEOUT_S = 3600.0  # what some thousands of APs take to learn from their traffic


async def run_rebuild(job: rebuild.Job) -> tuple[int, str]:
    """Its exit code, and the cause if that is not 0."""
    pipe, command = asyncio.subprocess.PIPE, children.command(rebuild.__name__)
    shared = [job.memo_file] if job.memo_file else []
    try:
        worker = await asyncio.create_subprocess_exec(*command, stdin=pipe, stderr=pipe, pass_fds=shared)
    except OSError as error:
        return 1, f"the rebuild worker cannot start: {error}"
    assert worker.stdin and worker.stderr  # noqa: PT018
    try:
        async with asyncio.timeout(TIMEOUT_S):
            worker.stdin.write(msgspec.json.encode(job) + b"\n")
            said = (await worker.stderr.read()).decode(errors="replace").strip()
            code = await worker.wait()
    except TimeoutError:
        return 1, f"the rebuild took more than {TIMEOUT_S:g} s"
    finally:
        worker.stdin.close()
        if worker.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                worker.kill()
            await worker.wait()
    return code, said.rsplit("\n", 1)[-1] if code >= 0 else f"the rebuild worker died of signal {-code}"
