"""Restating what earlier releases stored in the present format."""

import numpy as np

from dowhy_bwgp.columns.links import Link
from dowhy_bwgp.storage import Plain


def upgraded_mechanism(state: Plain) -> Plain:
    """Return a mechanism's stored state in the present format."""
    if state["format"] == 1:
        fit = state["fit"] and state["fit"] | {
            "schema": _schema_from_1(state["fit"]["schema"]),
            "model": _model_from_1(state["fit"]["model"]),
            "wild_values": (),
        }
        schema = state["schema"] and _schema_from_1(state["schema"])
        if kernel := state["options"].get("kernel"):
            state = state | {"options": state["options"] | {"kernel": _kernel_from_1(kernel)}}
        state = state | {"schema": schema, "fit": fit, "new_labels": [], "attributes": {}}
    return state


def upgraded_root(state: Plain) -> Plain:
    """Return a root's stored state in the present format."""
    return state | {"column": _column_from_1(state["column"]), "weights": None} if state["format"] == 1 else state


def _kernel_from_1(kernel: Plain) -> Plain:
    """Each kernel of format 1 has at most one parameter."""
    rest = kernel | {"parts": list(map(_kernel_from_1, kernel.get("parts", [])))}
    stored = {key: rest.pop(key) for key in ("value", "bounds", "learnt", "prior") if key in kernel}
    name = {"LinearKernel": "variance", "ScaleKernel": "outputscale"}.get(kernel["name"], "lengthscale")
    return rest | {"parameters": {name: stored} if stored else {}}


def _column_from_1(column: Plain) -> Plain:
    return {name: value for name, value in column.items() if name != "zero_mass"}


def _schema_from_1(schema: Plain) -> Plain:
    return {"target": _column_from_1(schema["target"]), "parents": list(map(_column_from_1, schema["parents"]))}


def _model_from_1(model: Plain) -> Plain:
    if "posteriors" in model:
        return model | {"posteriors": list(map(_posterior_from_1, model["posteriors"]))}
    kind, fields = model["link"]["type"], model["link"]["fields"]
    if kind == "Cutting":
        link = Link.of_levels(fields["cuts"])
    elif gap := fields.get("gap"):
        heap = {"heaps": np.zeros(1), "cells": np.array([[-gap, gap]]), "spans": np.zeros((1, 2))}
        link = Link(lower=fields["lower"], upper=fields["upper"], **heap)  # type: ignore[arg-type]
    else:
        link = Link(step=float(kind == "Rounding"), lower=fields["lower"], upper=fields["upper"])
    posterior = _posterior_from_1(model["posterior"])
    return model | {"posterior": posterior, "link": vars(link), "is_discrete": kind != "Clipping"}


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
