"""The report as one self-contained page. It has no script, and all outside text is escaped."""

import math
from html import escape

from vicino._check.job import Facts
from vicino._check.report import Report, Row, amount

STYLE = """
:root { color-scheme: light dark; --line: 1px solid #8885 }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 1100px; margin: 2em auto; padding: 0 1em }
h1 { font-size: 1.6em; margin-bottom: 0; overflow-wrap: anywhere }
h2 { font-size: 1.15em; margin-top: 2em }
table { border-collapse: collapse; width: 100% }
th, td { border-top: var(--line); padding: .5em 1em .5em 0; text-align: left; vertical-align: top }
th, .status { white-space: nowrap; width: 1%; font-weight: 600 }
.pass { color: #1a8a4a } .warning { color: #b87500 } .fail { color: #d33a3a } .not { opacity: .6 }
td pre { margin: 0 0 .3em; white-space: pre-wrap; overflow-wrap: anywhere; font-size: 13px }
.sources { display: flex; flex-wrap: wrap; gap: 0 1.5em }
.sources div { flex: 1 1 420px; min-width: 0 }
.sources pre { border: var(--line); padding: .8em; overflow-x: auto; font-size: 12px }
svg { max-width: 720px; font-size: 12px } svg text { fill: currentColor }
"""
LEFT, RIGHT, TOP, BOTTOM = 90, 700, 20, 320
COLOURS = {"candidate": "#2b7de9", "reference": "#999"}


class Axis:
    """Logarithmic, over whole powers of ten."""

    def __init__(self, values: list[float], start: float, end: float) -> None:
        self.low = math.floor(math.log10(min(values) / 1.5))
        self.high = math.ceil(math.log10(max(values) * 1.5))
        self.start, self.end = start, end
        self.ticks = [10.0**power for power in range(self.low, self.high + 1)]

    def __call__(self, value: float) -> float:
        share = (math.log10(value) - self.low) / (self.high - self.low)
        return round(self.start + share * (self.end - self.start), 1)


def label(x: float, y: float, text: str, anchor: str = "middle") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(text)}</text>'


def roofline(gpu: Facts, cost: Facts) -> str:
    bandwidth, peak = gpu["bytes_per_second"], gpu["operations_per_second"]
    # With no counted operations, one for each four bytes puts the points on the memory roof.
    operations = cost["operations"] or cost["bytes"] / 4
    intensity, ridge = operations / cost["bytes"], peak / bandwidth
    speeds = {
        name: operations / cost["floor_seconds"] * cost[name]["share_of_light"] for name in COLOURS
    }
    x = Axis([intensity / 2, intensity * 2, ridge / 4, ridge * 4], LEFT, RIGHT)
    y = Axis([*speeds.values(), peak, x.ticks[0] * bandwidth], BOTTOM, TOP)

    parts = []
    for tick in x.ticks:
        parts += [
            f'<path d="M{x(tick)} {TOP}V{BOTTOM}" stroke="#8883"/>',
            label(x(tick), BOTTOM + 18, f"{tick:g}"),
        ]
    for tick in y.ticks:
        parts += [
            f'<path d="M{LEFT} {y(tick)}H{RIGHT}" stroke="#8883"/>',
            label(LEFT - 8, y(tick) + 4, amount(tick, "FLOP/s"), "end"),
        ]
    roof = f"M{LEFT} {y(x.ticks[0] * bandwidth)}L{x(ridge)} {y(peak)}H{RIGHT}"
    parts += [
        f'<path d="{roof}" fill="none" stroke="currentColor" stroke-width="2"/>',
        label(
            RIGHT - 4, y(peak) - 7, f"{amount(bandwidth, 'B/s')}, {amount(peak, 'FLOP/s')}", "end"
        ),
        label(
            (LEFT + RIGHT) / 2,
            BOTTOM + 40,
            "operations a byte"
            + (
                ""
                if cost["operations"]
                else " (none were counted; one for each four bytes is drawn)"
            ),
        ),
    ]
    for (name, speed), side in zip(speeds.items(), (1, -1), strict=True):
        parts += [
            f'<circle cx="{x(intensity)}" cy="{y(speed)}" r="6" fill="{COLOURS[name]}"/>',
            label(x(intensity) + 11 * side, y(speed) + 14, name, "start" if side > 0 else "end"),
        ]
    return (
        f'<svg viewBox="0 0 720 370" role="img" aria-label="Roofline plot">{"".join(parts)}</svg>'
    )


def table_row(row: Row) -> str:
    findings = (
        f'<pre class="{"fail" if f.fails else "warning"}">{escape(f.message)}</pre>'
        for f in row.findings
    )
    details = "".join(findings) + "<br>".join(map(escape, row.lines))
    status = f'<td class="status {row.status.lower()}">{row.status}</td>'
    return f"<tr><th>{escape(row.title)}</th>{status}<td>{details}</td></tr>"


def page(report: Report, problem_source: str, candidate_source: str) -> str:
    stages = report.runs[0].stages
    verdict = "pass" if report.passed else "fail"
    plot = (
        roofline(stages["card"], stages["cost"]) if "cost" in stages else "<p>It was not timed.</p>"
    )
    sources = "".join(
        f"<div><h2>{title}: {escape(name)}</h2><pre>{escape(text)}</pre></div>"
        for title, name, text in [
            ("Problem", report.problem, problem_source),
            ("Candidate", report.candidate, candidate_source),
        ]
    )
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{verdict.upper()}: {escape(report.candidate)}</title>
<style>{STYLE}</style>
<h1><span class="{verdict}">{verdict.upper()}</span> {escape(report.candidate)}</h1>
<p>Checked against {escape(report.problem)}. {escape(report.footnote())}</p>
<table>{"".join(map(table_row, report.rows()))}</table>
<h2>Roofline</h2>
{plot}
<div class="sources">{sources}</div>
</html>
"""
