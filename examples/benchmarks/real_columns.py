"""Each of many real columns, predicted from up to six others with the defaults, against a quantile forest.

    python examples/benchmarks/real_columns.py DATA_FOLDER

The tables come with statsmodels and causaldata, except three in the folder: `real_tables.py --help` says where to get
those. `causaldata` and `quantile-forest` come with the package's "benchmark" extra.
"""

import sys
from pathlib import Path

import causaldata
import harness
import networkx as nx
import numpy as np
import pandas as pd
import statsmodels.datasets
from dowhy import gcm
from quantile_forest import RandomForestQuantileRegressor
from scipy.stats import gmean

NUM_SAMPLES = 400
MAX_TRAINING_ROWS, MAX_TEST_ROWS = 2000, 1000
# A small table is cross-validated until this many rows have been held out.
ENOUGH_TEST_ROWS, NUM_FOLDS = 200, 4

# Each line is "table: target <- parents". The defaults were developed on the first list alone.
DEVELOPMENT = """
lalonde: re78 <- treat age educ marr re74 re75
lalonde: re75 <- treat age educ marr black re74
nsw_mixtape: re78 <- treat age educ black re74 re75
nhefs_complete: wt82_71 <- qsmk sex age smokeintensity smokeyrs wt71
nhefs_complete: smokeintensity <- sex age race school smokeyrs wt71
nhefs_complete: smkintensity82_71 <- qsmk sex age smokeintensity smokeyrs
nhefs_complete: sbp <- sex age race wt71 ht
nhefs_complete: death <- qsmk sex age smokeintensity smokeyrs sbp
Mroz: inc <- age wc hc k5 k618
Mroz: k5 <- age wc hc inc
auto: price <- mpg weight length displacement foreign
close_college: educ <- nearc4 black smsa south married
close_college: lwage <- educ exper black smsa south nearc4
credit_cards: BillApril <- AGE LateApril
gapminder: gdpPercap <- continent year lifeExp pop
gapminder: pop <- country year
gov_transfers: Support <- Income_Centered Education Age Participation
restaurant_inspections: inspection_score <- Year NumberofLocations Weekend
scorecard: count_not_working <- count_working earnings_med pred_degree_awarded_ipeds year
social_insure: ricearea_2010 <- age agpop male literacy disaster_prob
social_insure: disaster_prob <- age agpop male literacy risk_averse
texas: bmprison <- year income ur poverty black alcohol
thornton_hiv: tinc <- distvct age any
anes96: TVnews <- age educ income PID
anes96: popul <- age educ income PID
ccard: AVGEXP <- AGE INCOME OWNRENT
engel: foodexp <- income
fair: affairs <- rate_marriage age yrs_married children religious educ
fair: yrs_married <- age educ religious
grunfeld: invest <- value capital year
modechoice: ttme <- mode invc invt hinc psize
randhie: mdvis <- lncoins idp lpi physlm disea hlthp
star98: PCTCHRT <- LOWINC PERASIAN PERBLACK PERHISP AVSALK
strikes: duration <- iprod
auto-mpg: cylinders <- modelyear origin weight
auto-mpg: displacement <- cylinders origin weight
south-german-credit: duration <- amount purpose age job
sachs: p44/42 <- PKA pmek
sachs: pakts473 <- p44/42 PKA PIP3
sachs: plcg <- PIP3 PKC
"""
FRESH = """
lalonde: re74 <- age educ marr black hisp nodegree
nhefs_complete: smokeyrs <- sex age race school
nhefs_complete: wt82 <- qsmk sex age ht wt71
nhefs_complete: school <- sex age race income
adult_services: llength <- age bmi schooling reg hot massage_cl
avocado: TotalVolume <- AveragePrice
black_politicians: urbanpercent <- totalpop medianhhincom blackpercent south leg_democrat
castle: homicide <- year unemployrt poverty blackm_15_24 robbery
close_elections_lmb: demvoteshare <- lagdemvoteshare lagdemocrat year
gapminder: lifeExp <- continent year gdpPercap pop
scorecard: earnings_med <- state_abbr pred_degree_awarded_ipeds year count_working
social_insure: agpop <- age male literacy ricearea_2010
texas: aidscapita <- year income ur poverty black
anes96: income <- age educ PID
cancer: cancer <- population
fair: children <- age yrs_married religious educ
macrodata: infl <- unemp tbilrate m1 year
modechoice: invc <- mode invt hinc psize
randhie: fmde <- lncoins idp lpi
star98: NABOVE <- NBELOW LOWINC PERASIAN PERBLACK PERHISP
statecrime: murder <- hs_grad poverty single urban
auto-mpg: mpg <- horsepower modelyear origin weight
south-german-credit: amount <- duration purpose job age installment_rate
sachs: P38 <- PKA PKC
"""
LISTS = {"development": DEVELOPMENT, "fresh": FRESH}


def load(table: str, folder: Path) -> pd.DataFrame:
    if table == "lalonde":
        trial = load("nsw_mixtape", folder)
        return pd.concat([trial[trial.treat == 1], load("cps_mixtape", folder)], ignore_index=True)
    if table == "sachs":
        return pd.read_csv(folder / "sachs" / "1_cd3cd28.csv")
    if table in ("auto-mpg", "south-german-credit"):
        return pd.read_csv(folder / f"{table}.tsv", sep="\t")
    return (getattr(causaldata, table, None) or getattr(statsmodels.datasets, table)).load_pandas().data


def our_samples(train: pd.DataFrame, test: pd.DataFrame, target: str, parents: list[str]) -> np.ndarray:
    model = harness.fitted_model(nx.DiGraph([(parent, target) for parent in parents]), train)
    rows = np.repeat(test[sorted(parents)].to_numpy(), NUM_SAMPLES, axis=0)
    return model.causal_mechanism(target).draw_samples(rows).reshape(len(test), NUM_SAMPLES).astype(float)


def forest_samples(train: pd.DataFrame, test: pd.DataFrame, target: str, parents: list[str]) -> np.ndarray:
    """Quantiles at random levels, so that both methods are scored from samples alike."""
    x = pd.get_dummies(pd.concat([train, test])[parents]).to_numpy(float)
    forest = RandomForestQuantileRegressor(200, min_samples_leaf=5, max_samples_leaf=None, random_state=0)
    forest.fit(x[: len(train)], train[target].to_numpy(float))
    quantiles = forest.predict(x[len(train) :], list((np.arange(200) + 0.5) / 200), interpolation="nearest")
    return np.take_along_axis(quantiles, np.random.randint(200, size=(len(test), NUM_SAMPLES)), axis=1)


def score(line: str, folder: Path, seed: int) -> dict:
    table, target, _, *parents = line.replace(":", "").split()
    data = load(table, folder)[[target, *parents]].dropna().sample(frac=1, random_state=seed)
    size = min(len(data) // NUM_FOLDS, MAX_TEST_ROWS)
    gcm.util.general.set_random_seed(seed)
    ours, theirs, truth, spreads, seconds = [], [], [], [], []
    for start in range(0, min(ENOUGH_TEST_ROWS, NUM_FOLDS * size), size):
        test = data[start : start + size]
        train = data.drop(test.index).head(MAX_TRAINING_ROWS)
        samples, duration = harness.timed(our_samples, train, test, target, parents)
        ours.append(samples)
        seconds.append(duration)
        theirs.append(forest_samples(train, test, target, parents))
        truth.append(test[target].to_numpy(float))
        # Held-out rows that happen to hold a column's giants are spread more widely than the column.
        spreads.append(ours[-1].std() / max(data[target].std(), truth[-1].std()))
    ours, theirs, truth = map(np.concatenate, (ours, theirs, truth))
    return {
        "column": f"{table}: {target}",
        "rows": len(train),
        "crps": harness.crps(ours, truth, unbiased=True).mean() / harness.crps(theirs, truth, unbiased=True).mean(),
        "coverage": harness.coverage(ours, truth, method="inverted_cdf"),
        "spread": float(np.sqrt(np.mean(np.square(spreads)))),
        "seconds": np.mean(seconds),
    }


def cells(result: dict) -> dict:
    return {
        "Column": result["column"],
        "Training rows": result["rows"],
        "CRPS ÷ forest's": f"{result['crps']:.2f}",
        "90% coverage": f"{result['coverage']:.0%}",
        "Spread ÷ data's": f"{result['spread']:.2f}",
        "Seconds": f"{result['seconds']:.1f}",
    }


def main(arguments: list[str] | None = None) -> None:
    parser = harness.command_line(__doc__, "folder")
    harness.add_subset(parser, "--lists", LISTS)
    parser.add_argument("--only", nargs="+", default=[""], help="run the lines that hold any of these texts")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(arguments)
    harness.set_up()
    for name in options.lists:
        results = []
        for line in LISTS[name].strip().splitlines():
            if any(text in line for text in options.only):
                results.append(score(line, options.folder, options.seed))
                print(*cells(results[-1]).values(), file=sys.stderr)
        if results:
            print(harness.markdown_table([cells(result) for result in results]))
            scores = pd.DataFrame(results)
            print(
                f"\n{name}: geometric-mean CRPS ratio {gmean(scores.crps):.3f}, highest {scores.crps.max():.2f}; "
                f"lowest coverage {scores.coverage.min():.0%}; widest spread {scores.spread.max():.2f}\n"
            )


if __name__ == "__main__":
    main()
