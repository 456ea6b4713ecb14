"""Fitted models keep: through pickle, joblib and deepcopy, and from one release to the next."""

import copy
import gzip
import io
import pickle
from pathlib import Path

import joblib
import pandas as pd
import pytest
from dowhy import gcm

from dowhy_bwgp import storage


def opened(name):
    with gzip.open(Path(__file__).with_name(f"{name}.pkl.gz")) as file:
        return pickle.load(file)


@pytest.fixture
def stored():
    return opened("format_1")


def answers(model, facts):
    return gcm.counterfactual_samples(model, {"x": lambda x: x + 1}, observed_data=pd.DataFrame(facts))


def through_joblib(model):
    file = io.BytesIO()
    joblib.dump(model, file)
    file.seek(0)
    return joblib.load(file)


@pytest.mark.parametrize("name", ["format_1", "format_1_every_part", "format_2"])
def test_a_stored_file_answers_as_in_the_process_that_wrote_it(name):
    """Release 0.1.0 wrote the files of format 1. The second has every part of the warp, and every kind of bound."""
    stored = opened(name)
    expected = pd.DataFrame(stored["answers"])
    pd.testing.assert_frame_equal(answers(stored["model"], stored["facts"]), expected, rtol=1e-6, check_like=True)


@pytest.mark.parametrize("duplicate", [lambda model: pickle.loads(pickle.dumps(model)), through_joblib, copy.deepcopy])
def test_a_copy_answers_the_same_before_and_after_queries(stored, chains, chain_data, duplicate):
    for model, facts in ((stored["model"], stored["facts"]), (chains["BW-GP"], chain_data.head(10))):
        before = duplicate(model)
        expected = answers(model, facts)
        for twin in (before, duplicate(model)):
            pd.testing.assert_frame_equal(answers(twin, facts), expected, check_exact=True)


def test_unfitted_and_drawn_mechanisms_keep_too(stored):
    for node in set(stored["facts"]) - {"x"}:
        mechanism = stored["model"].causal_mechanism(node)
        for variant in (mechanism.clone(), mechanism.at_draw(7)):
            twin = pickle.loads(pickle.dumps(variant))
            assert (repr(twin), twin.schema) == (repr(variant), variant.schema)


def test_only_plain_arrays_are_stored(stored):
    needed = set()

    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            needed.add((module, name))
            return super().find_class(module, name)

    mechanisms = [stored["model"].causal_mechanism(node) for node in stored["facts"]]
    Recorder(io.BytesIO(pickle.dumps(mechanisms))).load()
    others = {(module, name) for module, name in needed if not module.startswith("numpy")}
    assert others == {(type(mechanism).__module__, type(mechanism).__name__) for mechanism in mechanisms}


@pytest.mark.parametrize("node", ["x", "warped"])
def test_a_newer_format_is_refused(stored, monkeypatch, node):
    with monkeypatch.context() as later_release:
        later_release.setattr(storage, "FORMAT_VERSION", 3)
        newer = pickle.dumps(stored["model"].causal_mechanism(node))
    with pytest.raises(ValueError, match=r"stored in format 3, but .* up to 2\. Upgrade"):
        pickle.loads(newer)
