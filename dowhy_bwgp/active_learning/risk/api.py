"""The expected loss of a fitted graph: Lemmas 1 and 2 of Rubenstein et al."""

from collections.abc import Hashable, Mapping
from typing import Any

import pandas as pd
from dowhy.gcm import ProbabilisticCausalModel

from dowhy_bwgp.active_learning.candidates import Candidates, read_candidates
from dowhy_bwgp.active_learning.objective import Effort
from dowhy_bwgp.active_learning.risk.objective import GuessedFunctions, MechanismRisk
from dowhy_bwgp.active_learning.risk.yardstick import RiskDomains, make_yardstick
from dowhy_bwgp.checks import check_nodes, require_mapping, wrong_type
from dowhy_bwgp.graph.nodes import require_fitted


def expected_risk(
    causal_model: ProbabilisticCausalModel,
    *,
    candidates: Candidates | None = None,
    domains: RiskDomains | None = None,
    weights: Mapping[Any, float] | None = None,
    target: Hashable | None = None,
    exploration: float = 1.0,
    estimates: GuessedFunctions | None = None,
) -> pd.Series:
    """Return how wrong each mechanism is expected to be: αₙ ∫ (f̂ₙ - μₙ)² + Var fₙ dΠₙ, where fₙ(x) = E[y|x].

    The estimate f̂ₙ is by default the posterior mean μₙ, which makes the risk least. For levels, f is the expected
    position of the level; for unordered labels the risks of the class probabilities are summed.

    Args:
        causal_model: A fitted model.
        candidates: Interventions whose values the default domains should cover.
        domains: Π. Either a mapping from a variable to the ``(low, high)`` or the list of levels over which its
            children's functions matter, uniformly and independently, or a frame of points, of which a fixed sample of
            at most 1,024 is used. A variable's default covers its training values and ``candidates``.
        weights: α, for some or all nodes. The default is one over the variance of the node's training values, which
            makes the risk independent of units.
        target: Count only this node and its ancestors.
        exploration: The strength of a floor under Var fₙ where a parent's values have never been seen, in units of the
            node's variance. It applies only where hyperparameters are learnt. 0 gives the posterior variance alone.
        estimates: For some nodes, a function f̂ₙ from a frame of the node's parents to its expected values.

    Returns:
        A Series over all nodes, whose sum is the total risk. Roots and nodes without a posterior have 0.
    """
    require_fitted(causal_model)
    if estimates is not None:
        require_mapping(estimates, "estimates", "from nodes to functions of their parents")
        check_nodes(estimates, causal_model.graph)
        for node, function in estimates.items():
            if not callable(function):
                raise wrong_type(f"The estimate of {node!r}", "a function of a DataFrame of its parents", function)
    interventions = [] if candidates is None else read_candidates(causal_model, candidates)
    yardstick = make_yardstick(causal_model, interventions, domains, weights, target)
    return MechanismRisk(causal_model, yardstick, Effort(exploration, None, 0, None)).by_node(estimates)
