"""What keeps a campaign from learning, in words."""

from collections.abc import Sequence

from dowhy_bwgp.active_learning.goals import measured_nodes
from dowhy_bwgp.active_learning.records.ledger import Entry
from dowhy_bwgp.active_learning.records.progress import Progress
from dowhy_bwgp.columns.column import listing


def awaited(progress: Progress) -> str:
    """What the filling of the space is waiting for."""
    if not progress.lacking and progress.terms.goal is not None:
        return f"{measured_nodes(progress.terms.goal)[0]!r} has shown only one value"
    node, count = max(progress.lacking.items(), key=lambda pair: pair[1])
    return f"{node!r} needs {count} more row(s) that leave it alone, and hold it and its parents"


def stalls(progress: Progress, entries: Sequence[Entry]) -> list[str]:
    """Say if these entries, which have been learnt, left out columns without which the campaign gets nowhere."""
    if not (omitted := listing(dict.fromkeys(node for own in entries for node in own.unmeasured))):
        return []
    num_rows, graph = len(progress.ledger.data), progress.model.graph
    start = num_rows - sum(len(own.data) for own in entries)
    taught = {node for node, rows in progress.usable.items() if rows[start:].any() and graph.in_degree(node)}
    if any(node not in taught and num_rows >= progress.needed[node] for node in progress.lacking):
        return [
            f"The rows have no column for {omitted}, and there is no fit yet: {awaited(progress)}. If a node is never "
            "measured, start a campaign on a graph without it."
        ]
    return [] if taught else [f"The rows have no column for {omitted}, so they teach nothing. They are recorded."]
