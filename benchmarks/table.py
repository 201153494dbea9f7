"""Markdown tables, a row at a time."""


def print_row(row: dict[str, str], heading: bool) -> None:
    if heading:
        print("|", " | ".join(row), "|\n|" + "---|" * len(row))
    print("|", " | ".join(row.values()), "|", flush=True)


def peer_cell(time: float, wrong: int) -> str:
    return f"{time:,.0f}" + (f" ({wrong:,} differ)" if wrong else "")
