"""Figures quoted from Tables 1 and 2 of Weilbach, Gerwinn, Kandemir and Fränzle,
"Estimation of Counterfactual Interventions under Uncertainties".

For each method, in the order of the settings: validity (%), mean cost (%), its standard deviation, and MMD.
"""

from recourse_settings import SETTINGS

_ROWS = {
    "oracle": [
        *[(100, 11.2, 7.4, None), (100, 19.7, 12.3, None), (100, 10.3, 8.6, None)],
        *[(100, 17.4, 8.0, None), (100, 15.8, 9.3, None), (100, 19.3, 9.1, None)],
    ],
    "linear": [
        *[(100, 12.0, 8.0, 0.019), (67, 20.6, 10.8, 0.202), (100, 10.1, 8.3, 0.383)],
        *[(100, 18.0, 8.3, 0.121), (96, 16.2, 9.5, 0.101), (94, 19.5, 9.4, 0.094)],
    ],
    "gp": [
        *[(100, 13.3, 9.7, 0.043), (100, 22.0, 13.5, 0.036), (98, 10.3, 8.5, 0.369)],
        *[(100, 22.0, 8.7, 0.128), (100, 18.6, 10.4, 0.042), (100, 21.2, 9.4, 0.040)],
    ],
    "cvae": [(100, 12.7, 8.2, 0.031), (91, 25.4, 14.3, 0.139), (97, 10.1, 8.1, 0.146)],
    "bwgp": [
        *[(100, 13.0, 9.0, 0.069), (99, 22.3, 14.7, 0.043), (99, 10.2, 9.1, 0.120)],
        *[(100, 22.3, 9.3, 0.050), (100, 19.6, 12.1, 0.053), (99, 20.7, 9.2, 0.049)],
    ],
    "cate-oracle": [
        *[(88, 12.4, 9.6, None), (99, 28.1, 28.9, None), (100, 10.1, 8.2, None)],
        *[(88, 25.7, 9.3, None), (89, 21.4, 14.2, None), (92, 23.9, 9.0, None)],
    ],
    "cate-gp": [
        *[(90, 12.6, 8.5, 0.044), (97, 27.4, 17.8, 0.043), (94, 9.6, 8.5, 0.261)],
        *[(91, 26.6, 9.5, 0.082), (93, 22.3, 14.8, 0.088), (98, 24.5, 9.5, 0.086)],
    ],
    "cate-cvae": [(87, 12.8, 10.5, 0.066), (99, 33.4, 25.0, 0.069), (100, 10.1, 8.3, 0.064)],
    "cate-bwgp": [
        *[(93, 12.8, 9.0, 0.073), (98, 29.8, 19.4, 0.039), (98, 9.7, 7.9, 0.089)],
        *[(95, 28.1, 11.1, 0.090), (94, 22.5, 14.4, 0.087), (98, 24.6, 9.4, 0.077)],
    ],
}

# The paper has no CVAE rows for the loan SCM.
PAPER = {(setting, method): row for method, rows in _ROWS.items() for setting, row in zip(SETTINGS, rows, strict=False)}
PAPER_INDIVIDUALS = 100
