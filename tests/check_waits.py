"""Fails if a kernel can touch global memory before it has waited for the kernel ahead of it.

From sm_90 on, a kernel starts while the one before it still runs. A missing wait is then a race
that a GPU seldom shows, and that the test driver cannot. So this follows every path of the PTX.
A kernel that runs beside the one ahead, as BesidePreviousKernel lets it, must wait before it ends.

Usage: check_waits.py FOLDER, which was VICINO_DUMP. `make test-architectures` calls it.
"""

import re
import sys
from pathlib import Path

STATEMENT = re.compile(r"([\w$]+):\s|(@!?[\w%]+\s+)?([a-z][\w.:]*)([^;]*);")
ACCESS = re.compile(r"(ld|ldu|st|atom|red|cp)\.")
OTHER_SPACE = re.compile(r"\.(param|local|const|shared)\b")


def early_access(body):
    """The first such instruction that it finds, or None."""
    statements = STATEMENT.findall(re.sub(r"//.*|^\s*\..*", "", body, flags=re.M))
    places = {label: place for place, (label, *_) in enumerate(statements) if label}
    seen, waiting = set(), [(0, False)]
    while waiting:
        place, beside = state = waiting.pop()
        if state in seen or place == len(statements):
            continue
        seen.add(state)
        _, guard, name, operands = statements[place]
        is_global = ACCESS.match(name) and (".global" in name or not OTHER_SPACE.search(name))
        if name in {"ret", "exit"} if beside else is_global:
            return " ".join((name + operands).split())
        if name.startswith(("brx", "call")):  # which it cannot follow
            return name
        if name == "griddepcontrol.launch_dependents" and not guard:
            beside |= statements[place - 1][2] == "fence.acq_rel.gpu"
        if name.startswith("bra"):
            waiting.append((places[operands.strip()], beside))
        if guard or name not in {"bra", "bra.uni", "ret", "exit", "trap", "griddepcontrol.wait"}:
            waiting.append((place + 1, beside))
    return None


def main(folder):
    checked, faults = 0, []
    for file in sorted(folder.glob("*.ptx")):
        text = file.read_text()
        if int(re.search(r"\.target sm_(\d+)", text)[1]) < 90:
            continue
        for entry in text.split(".entry ")[1:]:
            checked += 1
            kernel, body = entry.partition("(")[0], entry.partition("{")[2]
            if access := early_access(body):
                faults.append(f"{file}: {kernel} can reach `{access}` before it waits")
    print(f"{checked - len(faults)} of {checked} kernels wait for the one ahead in time.")
    if faults or not checked:
        sys.exit("\n".join(faults) or f"{folder} has no PTX for sm_90 or later")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
