"""Occupancy and warp stalls, from Nsight Compute."""

import csv
import re
import shutil
from dataclasses import replace
from pathlib import Path

from vicino._check import runner
from vicino._check.job import Facts, Job

DURATION = "gpu__time_duration.sum"
OCCUPANCY = "sm__warps_active.avg.pct_of_peak_sustained_active"
STALL = re.compile(r"smsp__average_warps_issue_stalled_(\w+)_per_issue_active\.ratio")


def number(text: str) -> float:
    return float(text.replace(",", ""))


def read_table(text: str) -> Facts:
    """Describe the kernel that takes longest. A stall's share is of all cycles that warps wait."""
    rows = csv.DictReader(line for line in text.splitlines() if line.startswith('"'))
    kernel = max((row for row in rows if row["ID"]), key=lambda row: number(row[DURATION]))
    stalls = {
        found[1]: number(value)
        for name, value in kernel.items()
        if (found := STALL.fullmatch(name))
    }
    stalls.pop("selected", None)
    top = sorted(stalls, key=stalls.__getitem__, reverse=True)[:5]
    return {
        "kernel": kernel["Kernel Name"],
        "occupancy": number(kernel[OCCUPANCY]) / 100,
        "stalls": {name: stalls[name] / (sum(stalls.values()) or 1) for name in top},
    }


def profile(job: Job, folder: Path, timeout: float) -> Facts:
    """The facts, or only "missing" and the reason."""
    if job.gpu is None or job.gpu["device"] == "cpu":
        return {"missing": "it needs a GPU"}
    if (program := shutil.which("ncu")) is None:
        return {"missing": "ncu is not on the PATH"}
    log = folder / "ncu.csv"
    log.write_text("")
    launcher = [program, "--csv", "--page=raw", "--print-units=base", f"--log-file={log}"]
    launcher += ["--clock-control=none", "--profile-from-start=off", f"--metrics={DURATION}"]
    launcher += ["--section=Occupancy", "--section=WarpStateStats"]
    runner.start_and_wait(replace(job, profile=True), folder, timeout, launcher)
    text = log.read_text(errors="replace")
    try:
        return read_table(text)
    except (KeyError, ValueError):
        return {
            "missing": f"ncu gave no table: {text[-500:].strip() or runner.last_output(folder)}"
        }
