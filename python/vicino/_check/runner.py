"""Runs a job in a child process, so that a crash or a hang is a verdict."""

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from vicino._check.job import Facts, Finding, Job

SHOWN_OUTPUT = 4000  # bytes, from the end


@dataclass
class Run:
    sizes: Facts
    stages: dict[str, Facts] = field(default_factory=dict)  # the facts of those that ran
    findings: list[Finding] = field(default_factory=list)


def start_and_wait(
    job: Job, folder: Path, timeout: float, launcher: Sequence[str] = ()
) -> int | None:
    """Return the exit status, or None at the time limit. No process of the child's outlives it."""
    (folder / "job.json").write_text(json.dumps(asdict(job)))
    (folder / "events").write_text("")
    # A killed build leaves a lock behind, so each check builds in a folder of its own.
    environment = {"TORCH_EXTENSIONS_DIR": str(folder / "builds"), **os.environ}
    environment["PATH"] = os.pathsep.join([*os.get_exec_path(), str(Path(sys.executable).parent)])
    command = [
        *launcher,
        sys.executable,
        "-B",
        "-u",
        "-X",
        "faulthandler",
        str(Path(__file__).with_name("start.py")),
        str(folder),
    ]
    with (folder / "output").open("wb") as output:
        child = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env=environment,
            start_new_session=True,
        )
    try:
        # The limit is on each step, so that a large problem does not count against a candidate.
        while (left := timeout - (time.time() - (folder / "events").stat().st_mtime)) > 0:
            with suppress(subprocess.TimeoutExpired):
                return child.wait(left)
        return None
    finally:
        with suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        child.wait()


def last_output(folder: Path) -> str:
    with (folder / "output").open("rb") as output:
        output.seek(max(0, output.seek(0, os.SEEK_END) - SHOWN_OUTPUT))
        return output.read().decode(errors="replace").partition("\nExtension modules:")[0].strip()


def ending(status: int | None, timeout: float) -> tuple[str, str]:
    if status is None:
        return "timeout", f"a step had not finished after {timeout:g} s; --timeout allows longer"
    if status < 0:
        return "crash", f"the process was killed: {signal.strsignal(-status)}"
    return "crash", f"the process exited early, with status {status}"


def run(job: Job, folder: Path, timeout: float) -> Run:
    """Raises ValueError if the problem or the call is at fault."""
    status = start_and_wait(job, folder, timeout)
    result, stage = Run(job.sizes), "problem"
    for line in (folder / "events").read_text().split("\n")[:-1]:
        match json.loads(line):
            case ["begin", name]:
                stage = name
            case ["facts", name, facts]:
                result.stages[name] = facts
            case ["finding", reason, message, fails]:
                result.findings.append(Finding(stage, reason, message, fails))
            case ["refused", message]:
                raise ValueError(message)
            case ["done"]:
                return result
    reason, message = ending(status, timeout)
    message = f"{message}\n{last_output(folder)}".strip()
    if stage == "problem":
        raise ValueError(f"{job.problem} could not be run: {message}")
    result.findings.append(Finding(stage, reason, message))
    return result
