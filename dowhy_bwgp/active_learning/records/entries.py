"""From what an experimenter hands in to checked entries of a ledger."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from dowhy_bwgp.active_learning.records.ledger import Entry, Ledger
from dowhy_bwgp.active_learning.records.progress import Progress
from dowhy_bwgp.active_learning.records.rows import read_rows
from dowhy_bwgp.active_learning.records.surprises import far_settings, wild_outcomes
from dowhy_bwgp.graph.interventions import Intervention, InterventionReader
from dowhy_bwgp.graph.tables import as_pandas, presented
from dowhy_bwgp.graph.tasks import seeded


def new_entries(
    progress: Progress, results: Sequence[tuple[Mapping[Any, Any], Any]], costs: Sequence[float | None]
) -> tuple[list[Entry], Ledger]:
    """One batch of entries, and the ledger in which their experiments are no longer pending."""
    ledger, entries = progress.ledger, list[Entry]()
    for (given, rows), cost in zip(results, costs, strict=True):
        intervention, frame, unmeasured = _read(progress, given, rows)
        ledger, started = ledger.without_pending(intervention)
        if started is None or cost is not None:
            started = progress.terms.price_list.priced(intervention, len(frame), cost)
        step = ledger.next_step + len(entries)
        entries.append(Entry(step, ledger.next_step, replace(started, rows=len(frame)), frame, unmeasured))
    return entries, ledger


def failed_entry(progress: Progress, given: Mapping[Any, Any], cost: float | None) -> tuple[Entry, Ledger]:
    """The entry of a run that gave no rows, and the ledger in which it is no longer pending."""
    intervention = InterventionReader(progress.model)(given, allow_new_labels=True)
    ledger, started = progress.ledger.without_pending(intervention)
    if started is None or cost is not None:
        started = progress.terms.price_list.priced(intervention, None, cost)
    return Entry(ledger.next_step, ledger.next_step, started, ledger.first[:0]), ledger


def corrected(
    progress: Progress, entry: Entry, rows: Any, given: Mapping[Any, Any] | None, cost: float | None
) -> Entry:
    """An entry with what is given in place of its own. A listed price follows the intervention and the rows."""
    old = entry.experiment
    new = old.intervention if given is None else InterventionReader(progress.model)(given, allow_new_labels=True)
    if rows is None and len(entry.data):
        # The old settings may have been filled in, and never measured.
        moved = [node for node, own in old.intervention.items() if new.get(node) != own]
        filled = [node for node in moved if all(value == old.intervention[node] for value in entry.data[node])]
        rows = entry.data.drop(columns=[*filled, *entry.unmeasured])
    if rows is not None:
        _, data, unmeasured = _read(progress, new, rows)
        entry = replace(entry, data=data, unmeasured=unmeasured)
    size = len(entry.data) or old.rows
    if cost is not None or (old.is_listed and new != old.intervention):
        return replace(entry, experiment=progress.terms.price_list.priced(new, size, cost))
    return replace(entry, experiment=replace(old, intervention=new, rows=size))


def likely_slips(progress: Progress, entries: Sequence[Entry]) -> list[str]:
    """What looks like a slip in entries that have not been learnt yet."""
    news = [message for own in entries for message in far_settings(own, progress.terms.price_list.candidates)]
    with seeded(progress.terms.effort.seed):
        return news + [text for own in entries if not progress.lacking for text in wild_outcomes(progress.model, own)]


def _read(
    progress: Progress, given: Mapping[Any, Any], rows: Any
) -> tuple[Intervention, pd.DataFrame, tuple[Hashable, ...]]:
    """A checked intervention, its rows, and the nodes that were not measured."""
    model, terms, data, rows = progress.model, progress.terms, progress.ledger.data, as_pandas(rows)
    if isinstance(rows, pd.DataFrame) and any(node in rows and data[node].isna().all() for node in terms.assigned):
        # A node's first values tell whether it holds numbers, labels or dates.
        first = rows[[node for node in data if node in rows and data[node].isna().all()]]
        known = pd.concat([presented(model, data).dropna(axis=1, how="all"), first], ignore_index=True)
        progress.assign(known, terms.price_list.candidates)
    intervention = InterventionReader(model)(given, allow_new_labels=True)
    return intervention, *read_rows(model, intervention, rows, progress.tolerances())
