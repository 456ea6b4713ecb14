"""Questions put to a whole causal graph: assignment, fitting, counterfactuals and diagnostics."""
