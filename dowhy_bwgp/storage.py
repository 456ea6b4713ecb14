"""The stored form of mechanisms and campaigns: a format version beside NumPy arrays, numbers and strings.

It needs no torch, GPyTorch or pandas to be read. A record is stored under a name from the table below, with its fields
by name. So a class can be moved or renamed freely, but a change of its fields needs an upgrade.
"""

from dataclasses import fields
from itertools import groupby
from operator import itemgetter
from pkgutil import resolve_name
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch

from dowhy_bwgp.columns.links import Link

FORMAT_VERSION = 2
Plain = dict[str, Any]

_CLASSES = {
    "Basis": "core.kernels.basis:Basis",
    "Block": "core.warps.structured:Block",
    "Column": "columns.column:Column",
    "Component": "core.draws.component:Component",
    "Dictionary": "core.terms.dictionary:Dictionary",
    "Effort": "active_learning.objective:Effort",
    "Entry": "active_learning.records.ledger:Entry",
    "Experiment": "active_learning.candidates:Experiment",
    "FittedNode": "mechanisms.fitted_node:FittedNode",
    "GeneralTerm": "core.kernels.general_term:GeneralTerm",
    "GumbelModel": "mechanisms.gumbel:GumbelModel",
    "HiddenLayer": "core.warps.structured:HiddenLayer",
    "KernelFunction": "core.kernels.function:KernelFunction",
    "KernelSpec": "core.kernels.spec:KernelSpec",
    "LatentModel": "mechanisms.latent:LatentModel",
    "LearnEffect": "active_learning.goals:LearnEffect",
    "Ledger": "active_learning.records.ledger:Ledger",
    "Link": "columns.links:Link",
    "Maximize": "active_learning.goals:Maximize",
    "Minimize": "active_learning.goals:Minimize",
    "Mixture": "core.draws.mixture:Mixture",
    "NetworkWarp": "core.warps.network:NetworkWarp",
    "Options": "mechanisms.options:Options",
    "Posterior": "core.posterior:Posterior",
    "PriceList": "active_learning.records.terms:PriceList",
    "Remainder": "core.kernels.remainder:Remainder",
    "Schema": "columns.schema:Schema",
    "StationaryTerm": "core.kernels.matern:Matern",
    "StructuredWarp": "core.warps.structured:StructuredWarp",
    "Tails": "core.warps.tails:Tails",
    "TermFunction": "core.terms.function:TermFunction",
    "Terms": "active_learning.records.terms:Terms",
    "Units": "core.observations:Units",
    "Yardstick": "active_learning.risk.yardstick:Yardstick",
}
_NAMES = {f"dowhy_bwgp.{path}": name for name, path in _CLASSES.items()}


def to_stored(**parts: Any) -> Plain:
    """Return the parts' stored form. Lists, dicts and objects that are no records are kept as they are."""
    return {"format": FORMAT_VERSION} | _encode_each(parts)


def from_stored(state: Plain, kind: Literal["mechanism", "root", "campaign"]) -> Plain:
    """Return the parts that this release or an earlier one stored."""
    if state["format"] > FORMAT_VERSION:
        raise ValueError(
            f"This {kind} was stored in format {state['format']}, but this release of dowhy_bwgp reads formats up "
            f"to {FORMAT_VERSION}. Upgrade dowhy_bwgp to open it."
        )
    if state["format"] == 1:
        state = {"mechanism": _mechanism_from_1, "root": _root_from_1, "campaign": _campaign_from_1}[kind](state)
    return {name: _decode(part) for name, part in state.items() if name != "format"}


def frame_to_plain(frame: pd.DataFrame) -> Plain:
    """Return a frame's labels and arrays, since pandas does not promise to open its other versions' pickles."""
    arrays = [column.to_numpy() for _, column in frame.items()]
    return {"index": frame.index.to_numpy(), "columns": list(frame.columns), "arrays": arrays}


def frame_from_plain(plain: Plain) -> pd.DataFrame:
    """The inverse of `frame_to_plain`."""
    columns = {position: pd.Series(array, dtype=array.dtype) for position, array in enumerate(plain["arrays"])}
    frame = pd.DataFrame(columns, index=range(len(plain["index"]))).set_axis(pd.Index(plain["index"]), axis=0)
    return frame.set_axis(pd.Index(plain["columns"], tupleize_cols=False), axis=1)


def _encode(value: Any) -> Any:
    if name := _NAMES.get(f"{type(value).__module__}:{type(value).__name__}"):
        return _record(name, {field.name: getattr(value, field.name) for field in fields(value)})
    if isinstance(value, torch.Tensor):
        return {"tensor": value.numpy()}
    if isinstance(value, pd.DataFrame):
        return {"frame": frame_to_plain(value)}
    if isinstance(value, dict | list):
        return {"plain": value}
    return list(map(_encode, value)) if type(value) is tuple else value


def _encode_each(parts: Plain) -> Plain:
    return {name: _encode(part) for name, part in parts.items()}


def _record(name: str, parts: Plain) -> Plain:
    return {"record": name} | _encode_each(parts)


def _decode(value: Any) -> Any:
    match value:
        case {"record": name, **parts}:
            build = resolve_name(f"dowhy_bwgp.{_CLASSES[name]}")
            return build(**{str(field): _decode(part) for field, part in parts.items()})
        case {"tensor": array}:
            return torch.from_numpy(np.array(array))
        case {"frame": plain}:
            return frame_from_plain(plain)
        case {"plain": plain}:
            return plain
    return tuple(map(_decode, value)) if isinstance(value, list) else value


def _mechanism_from_1(state: Plain) -> Plain:
    options, schema, fit = dict(state["options"]), state["schema"], state["fit"]
    if options.get("kernel"):
        options["kernel"] = _kernel_from_1(options["kernel"])
    if fit:
        parts = {"schema": _schema_from_1(fit["schema"]), "model": _model_from_1(fit["model"]), "wild_values": []}
        fit = {"record": "FittedNode"} | fit | parts
    added = {"new_labels": [], "attributes": {"plain": {}}}
    return {"options": _record("Options", options), "schema": schema and _schema_from_1(schema), "fit": fit} | added


def _root_from_1(state: Plain) -> Plain:
    return state | {"column": _column_from_1(state["column"]), "weights": None}


def _campaign_from_1(state: Plain) -> Plain:
    values, yardstick = state["values"], state["yardstick"]
    offered, pending = ([_record("Experiment", own) for own in state[name]] for name in ("offered", "pending"))
    sizes = list(dict.fromkeys(own["rows"] for own in state["offered"]))
    is_regular = [own["rows"] for own in state["offered"]] == sizes * (len(offered) // len(sizes))
    price_list = _record("PriceList", {"sizes": sizes if is_regular else None, "prices": state["prices"]})
    weights = dict.fromkeys(state["data"]["columns"], 0.0) | yardstick["weights"]
    terms = {"goal": None, "domains": None, "weights": weights, "target": None, "tolerance": values["tolerance"]}
    records = {
        "price_list": price_list | {"offered": offered},
        "effort": _record("Effort", {name: values[name] for name in ("exploration", "num_samples", "seed", "n_jobs")}),
        "yardstick": _record("Yardstick", yardstick),
    }
    refused = [
        [_encode(intervention), _encode(rows["other"]) if "other" in rows else {"frame": rows}]
        for intervention, rows in state["refused"]
    ]
    own = {"model": state["causal_model"], "budget": values["budget"], "fingerprint": values["fingerprint"]}
    ledger = _ledger_from_1(state) | {"pending": pending}
    return _encode_each(own) | {"terms": _record("Terms", terms) | records, "ledger": ledger, "refused": refused}


def _ledger_from_1(state: Plain) -> Plain:
    """Format 1 has all rows in one frame. The lines of a batch share their risks."""
    data, history, entries = frame_from_plain(state["data"]), state["history"], list[Plain]()
    start = len(data) - sum(line["rows"] for line in history)
    first = {"first": data[:start], "first_set": state["was_set"][:start]}
    for _, lines in groupby(history, itemgetter("risk_before", "risk")):
        batch = len(entries) + 1
        for line in lines:
            figures = {name: line[name] for name in ("log_score", "coverage", "risk_before", "risk")}
            own = {"step": len(entries) + 1, "batch": batch, "data": data[start : start + line["rows"]]}
            experiment = _experiment_from_1(line, state["offered"])
            entries.append(
                _record("Entry", own | {"figures": figures}) | {"experiment": _record("Experiment", experiment)}
            )
            start += line["rows"]
    return _record("Ledger", first) | {"entries": entries}


def _experiment_from_1(line: Plain, offered: list[Plain]) -> Plain:
    """Format 1 kept the whole cost alone. If that is the listed price, its parts are known."""
    for own in offered:
        if (
            own["intervention"] == line["intervention"]
            and own["setup_cost"] + line["rows"] * own["row_cost"] == line["cost"]
        ):
            return own | {"rows": line["rows"]}
    return {"intervention": line["intervention"], "rows": line["rows"], "setup_cost": line["cost"], "is_listed": False}


def _kernel_from_1(kernel: Plain) -> Plain:
    """Each kernel of format 1 has at most one parameter."""
    rest = kernel | {"parts": list(map(_kernel_from_1, kernel.get("parts", [])))}
    stored = {key: rest.pop(key) for key in ("value", "bounds", "learnt", "prior") if key in kernel}
    name = {"LinearKernel": "variance", "ScaleKernel": "outputscale"}.get(kernel["name"], "lengthscale")
    return rest | {"parameters": {name: stored} if stored else {}}


def _column_from_1(column: Plain) -> Plain:
    return _record("Column", {name: value for name, value in column.items() if name != "zero_mass"})


def _schema_from_1(schema: Plain) -> Plain:
    target, *parents = map(_column_from_1, [schema["target"], *schema["parents"]])
    return {"record": "Schema", "target": target, "parents": parents}


def _model_from_1(model: Plain) -> Plain:
    if "posteriors" in model:
        return model | {"record": "GumbelModel", "posteriors": list(map(_posterior_from_1, model["posteriors"]))}
    kind, old = model["link"]["type"], model["link"]["fields"]
    if kind == "Cutting":
        link = Link.of_levels(old["cuts"])
    elif gap := old.get("gap"):
        cells, spans = np.array([[-gap, gap]]), np.zeros((1, 2))
        link = Link(lower=old["lower"], upper=old["upper"], heaps=np.zeros(1), cells=cells, spans=spans)
    else:
        link = Link(step=float(kind == "Rounding"), lower=old["lower"], upper=old["upper"])
    parts = {"posterior": _posterior_from_1(model["posterior"]), "link": _encode(link)}
    return model | parts | {"record": "LatentModel", "is_discrete": kind != "Clipping"}


def _posterior_from_1(posterior: Plain) -> Plain:
    """Format 1 is the present model with rows of weight one, and no bounds on the warp."""
    components = list(map(_component_from_1, posterior["mixture"]["components"]))
    weights = {"tensor": np.ones(len(posterior["x"]["tensor"]))}
    return posterior | {"mixture": posterior["mixture"] | {"components": components}, "weights": weights}


def _component_from_1(component: Plain) -> Plain:
    rest, warp = dict(component), component["warp"]
    function = {name: rest.pop(name) for name in ("basis", "root", "frequencies", "amplitudes", "raw_kernel")}
    if warp["record"] == "StructuredWarp":
        drifts = {"tensor": np.ones((2, len(warp["hidden"]["lowest"]["tensor"])))}
        warp = warp | {"least_slope": 0.0, "hidden": warp["hidden"] | {"drifts": drifts, "inputs": None}}
    return rest | {"function": {"record": "KernelFunction"} | function, "warp": warp, "tails": None}
