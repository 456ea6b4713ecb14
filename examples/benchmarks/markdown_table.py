"""Benchmarks print their results as Markdown, ready for the docs."""


def markdown_table(rows: list[dict]) -> str:
    """A table with a line for each dict, headed by the keys of the first."""
    lines = [list(rows[0]), ["---"] * len(rows[0]), *(row.values() for row in rows)]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)
