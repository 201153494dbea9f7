"""Say whether a kernel compiles, is right and is fast. This runs both files, and is no sandbox."""

import argparse
import ast
import importlib.metadata
import math
import secrets
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from vicino._check import ncu, runner, sources, static
from vicino._check.job import Facts, Finding, Job
from vicino._check.page import page
from vicino._check.report import Report
from vicino._device import add_device_argument, check_device_name
from vicino._files import check_output, replacing


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("problem", type=Path, help="defines Model, get_inputs and get_init_inputs")
    parser.add_argument("candidate", type=Path, help="defines ModelNew")
    add_device_argument(parser)
    parser.add_argument(
        "--vary",
        action="append",
        default=[],
        metavar="NAME=V1,V2",
        help="also try these values of a size",
    )
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="change one of the problem's own sizes",
    )
    parser.add_argument("--trials", type=int, default=5)
    parser.add_argument("--tolerance", type=float, help="in place of each floating type's own")
    parser.add_argument("--seed", type=int, help="default: a new one")
    parser.add_argument(
        "--timeout", type=float, default=300, help="seconds for building, and for each trial"
    )
    parser.add_argument(
        "--profile", action="store_true", help="measure occupancy and stalls with ncu"
    )
    parser.add_argument("--json", type=Path, metavar="OUT")
    parser.add_argument("--html", type=Path, metavar="OUT")


def check_options(options: argparse.Namespace) -> None:
    check_device_name(options.device)
    for name, least, most in [
        ("trials", 1, 10**6),
        ("tolerance", 0, 1),
        ("seed", 0, 2**62),
        ("timeout", 1, 10**6),
    ]:
        value = getattr(options, name)
        if value is not None and not least <= value <= most:
            raise ValueError(f"--{name} is {value}; it must be from {least} to {most}")
    for path in filter(None, (options.json, options.html)):
        check_output(path, [], [options.problem, options.candidate])
    if options.json and options.html and options.json.resolve() == options.html.resolve():
        raise ValueError("--json and --html name the same file")
    # With an older one the profiler would fail, and the candidate would get the blame.
    found = next(iter(importlib.metadata.distributions(name="torch")), None)
    if found is None or [int(part) for part in found.version.split(".")[:2]] < [2, 7]:
        raise ValueError('it needs torch 2.7 or later. Run `pip install "vicino[check]"`.')


def variations(settings: list[str], problem: ast.Module, flag: str = "--vary") -> list[Facts]:
    found: list[Facts] = []
    for setting in settings:
        name, _, values = (part.strip() for part in setting.partition("="))
        if name not in (known := sources.sizes_of(problem)):
            raise ValueError(
                f"{flag} names {name!r}, but the problem sets only: {', '.join(known) or 'nothing'}"
            )
        try:
            numbers = [
                int(v) if v.strip().lstrip("-").isdecimal() else float(v) for v in values.split(",")
            ]
        except ValueError:
            numbers = [math.nan]
        if flag == "--set" and (len(numbers) > 1 or not math.isfinite(numbers[0])):
            raise ValueError(f"--set is {setting!r}; it must be NAME=VALUE, with one number")
        if not all(map(math.isfinite, numbers)):
            raise ValueError(f"--vary is {setting!r}; it must be NAME=V1,V2,... with numbers")
        found += [{name: number} for number in numbers]
    return found


def static_findings(options: argparse.Namespace, problem: ast.Module) -> list[Finding]:
    try:
        candidate = sources.parse(options.candidate)
    except (SyntaxError, ValueError) as error:
        return [Finding("static", "syntax", sources.syntax_message(options.candidate, error))]
    return static.findings(candidate, problem, options.problem.stem)


def judge(options: argparse.Namespace, folder: Path) -> Report:
    try:
        problem = sources.parse(options.problem)
    except (SyntaxError, ValueError) as error:
        raise ValueError(sources.syntax_message(options.problem, error)) from error
    others = variations(options.vary, problem)
    from_options: Facts = {}
    for size in variations(options.set, problem, "--set"):
        from_options |= size
    findings = static_findings(options, problem)
    job = Job(
        str(options.problem.resolve()),
        None if any(finding.fails for finding in findings) else str(options.candidate.resolve()),
        options.device,
        secrets.randbelow(10**9) if options.seed is None else options.seed,
        options.trials,
        options.tolerance,
        from_options,
    )

    def run_job(job: Job) -> runner.Run:
        if sys.stderr.isatty():
            print("Checking", *[f"{k}={v}" for k, v in job.sizes.items()], "...", file=sys.stderr)
        return runner.run(job, folder, options.timeout)

    first = run_job(job)
    first.stages["static"] = {}
    first.findings[:0] = findings
    report = Report(options.problem.name, options.candidate.name, job.seed, [first])
    if report.passed:
        job = replace(job, gpu=first.stages["card"])
        if options.profile:
            first.stages["cost"]["profile"] = ncu.profile(job, folder, options.timeout)
        report.runs += [run_job(replace(job, sizes=from_options | sizes)) for sizes in others]
    return report


def run(options: argparse.Namespace) -> int:
    check_options(options)
    texts = [sources.shown(path) for path in (options.problem, options.candidate)]
    with tempfile.TemporaryDirectory(prefix="vicino-check-") as folder:
        report = judge(options, Path(folder))
    print(report.table())
    for path, render in [(options.json, report.json), (options.html, lambda: page(report, *texts))]:
        if path:
            with replacing(path) as file:
                file.write(render().encode(errors="replace"))
    return 0 if report.passed else 1
