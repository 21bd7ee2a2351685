"""Runs the tokenjoin binary. Secrets reach it through file descriptors only."""

import contextlib
import json
import subprocess
import tempfile
from typing import Any, Dict, Iterable, List, NamedTuple, Optional

PROGRAM = "tokenjoin"

# The exit code for "joined, but an erase or activation is left for the next run".
_PENDING = 6


class Outcome(NamedTuple):
    """How a run of ``tokenjoin join`` ended."""

    joins: List[Dict[str, Any]]
    failure: Optional[str]


def join(user_data: Iterable[bytes] = (), flags: Iterable[str] = ()) -> Outcome:
    """Run every join that has a token. Its progress goes to cloud-init's output log."""
    with contextlib.ExitStack() as stack:
        descriptors = []
        for data in user_data:
            # The file has no name, and /run is in memory.
            memory = stack.enter_context(tempfile.TemporaryFile(dir="/run"))
            memory.write(data)
            memory.seek(0)
            descriptors.append(memory.fileno())
        sources = [f"--user-data=/dev/fd/{descriptor}" for descriptor in descriptors]
        run = subprocess.run(
            [PROGRAM, "join", "--if-present", "--json", *flags, *sources],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            pass_fds=descriptors,
            check=False,
        )
    try:
        report = json.loads(run.stdout)
    except ValueError:
        return Outcome([], f"tokenjoin ended with status {run.returncode} and no report")

    failure = None
    if run.returncode not in (0, _PENDING):
        error = report.get("error", {})
        detail = "; ".join(filter(None, (error.get("message"), error.get("hint"))))
        failure = f"tokenjoin exited {run.returncode}: {detail}"
    return Outcome(report.get("joins") or [], failure)


def redact(data: bytes) -> bytes:
    """Return data of the same length, with each spent token overwritten."""
    command = [PROGRAM, "redact", "--filter"]
    return subprocess.run(command, input=data, stdout=subprocess.PIPE, check=True).stdout
