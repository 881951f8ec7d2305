"""The default model beside the tools that specialise: imputing, predicting one column, and making synthetic rows.

    python benchmarks/default_model.py impute|predict|synthetic [TABLE ...] [--seed 1] [--rows 5000]

Tables are named by the start of their files. Longer ones are cut to a random `--rows`, since the peers are slow.
"""

import argparse
import time
import warnings

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor, HistGradientBoostingClassifier
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold, cross_val_score
from timing import DATA, print_row

import sumprod as sp

TARGETS = {
    "abalone": "0",
    "adult-train": "14",
    "auto-mpg": "7",
    "california": "ocean_proximity",
    "car": "6",
    "pima": "8",
    "winequality-red": "quality",
    "agaricus": "0",
    "breast": "10",
    "haberman": "3",
    "penguins": "species",
    "processed.cleveland": "13",
    "titanic": "Survived",
    "winequality-white": "quality",
}
TUNED = list(TARGETS)[:7]  # the settings of the mixture were chosen on these
TEXT_CODES = 1e6  # the peer's text columns are numbered from here, so that its trees know to classify them


def read(name, most_rows, rng):
    """Return some rows of a table, without identifiers and with text as categories."""
    table = sp.read_table(next(file for file in sorted((DATA / "tables").glob(f"{name}*")) if file.suffix != ".names"))
    table = table[list(sp.fit(table, method="independent").schema.names)]
    table = table.iloc[rng.permutation(len(table))[:most_rows]].reset_index(drop=True)
    return table.apply(lambda column: column.astype(float if column.dtype.kind in "iuf" else "category"))


def as_numbers(table):
    codes = table.select_dtypes("category").apply(lambda column: column.cat.codes.where(column.notna()) + TEXT_CODES)
    return table.assign(**codes).to_numpy(float)


class ExtraTrees(BaseEstimator):
    """Regresses numbers and classifies text, which is better than rounding a regression on codes."""

    def fit(self, x, y):
        forest = ExtraTreesClassifier if y.min() >= TEXT_CODES else ExtraTreesRegressor
        threads = -1 if len(x) > 1000 else 1  # on fewer rows they slow it down
        self.forest_ = forest(min_samples_leaf=2, max_features=0.5, n_jobs=threads, random_state=0).fit(x, y)
        return self

    def predict(self, x):
        return self.forest_.predict(x)


def peer_imputation(holes):
    """Its tolerance is relative to the largest number, so the codes of text would stop it after one round."""
    imputer = IterativeImputer(ExtraTrees(), tol=0, initial_strategy="most_frequent", random_state=0)
    return imputer.fit_transform(as_numbers(holes))


def imputation_error(truth, holes, guesses):
    """Return the mean over columns of the RMSE in standard deviations, or for text of the share that is wrong."""
    errors = []
    for true, hole, guess in zip(as_numbers(truth).T, holes.isna().to_numpy().T, guesses.T, strict=True):
        known = true[~np.isnan(true)]
        true, guess = true[hole & ~np.isnan(true)], guess[hole & ~np.isnan(true)]
        if known.min() >= TEXT_CODES:
            errors.append(np.mean(true != guess))
            continue
        if (known == known.round()).all():
            values = np.unique(known)  # a few codes, such as 2 and 4, are the only legal values
            guess = values[np.abs(guess[:, None] - values).argmin(axis=1)] if len(values) <= 10 else guess.round()
        errors.append(np.sqrt(np.mean((true - guess) ** 2)) / known.std())
    return np.mean(errors)


def timed(function, *arguments):
    start = time.perf_counter()
    return function(*arguments), time.perf_counter() - start


def impute(table, target, rng):
    holes = table.mask(rng.random(table.shape) < 0.2)
    ours, our_time = timed(lambda: sp.fit(holes).impute(holes))
    theirs, their_time = timed(peer_imputation, holes)
    ours, theirs = (imputation_error(table, holes, guesses) for guesses in (as_numbers(ours), theirs))
    return {
        "Error": ours,
        "Peer's": theirs,
        "Less, %": 100 - 100 * ours / theirs,
        "Times faster": their_time / our_time,
    }


def calibration_error(chances, is_true):
    """Return the mean gap between confidence and accuracy, over ten groups of rows of like confidence."""
    confidence, is_right = chances.max(axis=1), is_true[np.arange(len(chances)), chances.argmax(axis=1)]
    groups = np.array_split(np.argsort(confidence), 10)
    return np.mean([abs(confidence[group].mean() - is_right[group].mean()) for group in groups])


def predict(table, target, rng):
    """Cross-validate in five folds, of which a long table uses only enough for 1,500 test rows."""
    table = table.dropna(subset=target).astype({target: "category"})
    inputs, labels = table.drop(columns=target), table[target].cat.codes.to_numpy()
    holes, states = inputs.mask(rng.random(inputs.shape) < 0.5), len(table[target].cat.categories)
    chances, tested = np.zeros((2, 2, len(table), states)), []
    for train, test in KFold(5).split(table):
        if len(tested) < 1500:
            model, tested = sp.fit(table.iloc[train], target=target), [*tested, *test]
            peer = HistGradientBoostingClassifier(l2_regularization=0.1)  # with none, a rare class makes it diverge
            peer.fit(inputs.iloc[train], labels[train])
            for own, rows in zip(chances, (inputs.iloc[test], holes.iloc[test]), strict=True):
                own[0][test] = model.posteriors(rows, targets=[target], unknown="missing")[target]
                own[1][np.ix_(test, peer.classes_)] = peer.predict_proba(rows)
    chances, labels = chances[:, :, tested], labels[tested]
    accuracies = 100 * (chances.argmax(axis=-1) == labels).mean(axis=-1)
    figures = [
        *accuracies.ravel(),
        *(calibration_error(own, np.eye(states)[labels]) for own in chances[0]),
        *(log_loss(labels, own, labels=range(states)) for own in chances[0]),
    ]
    names = "Accuracy", "Half missing", "Calibration error", "Log loss"
    return dict(zip((f"{name}{side}" for name in names for side in ("", ", peer")), figures, strict=True))


def synthetic(table, target, rng):
    """Fit one half of the table. The detector tells the other half from as many samples."""
    table = table.dropna()  # samples have no gaps, which would give them away
    train, real = table.iloc[::2], table.iloc[1::2]
    made = sp.fit(train).sample(len(real), seed=rng).astype(table.dtypes)
    both, is_made = pd.concat([real, made]), np.repeat([0, 1], [len(real), len(made)])
    folds = KFold(5, shuffle=True, random_state=0)
    area = cross_val_score(HistGradientBoostingClassifier(), both, is_made, cv=folds, scoring="roc_auc").mean()
    seen = set(train.itertuples(index=False))
    copies = [100 * np.mean([row in seen for row in rows.itertuples(index=False)]) for rows in (made, real)]
    return {"Detector's AUC": area, "Copies, %": copies[0], "Copies among real rows, %": copies[1]}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("job", choices=["impute", "predict", "synthetic"])
    parser.add_argument("tables", nargs="*", default=list(TARGETS))
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--rows", type=int, default=5000)
    options, results = parser.parse_args(), []
    for name in ("penguins", "car"):  # so that compilation is not timed
        warm = read(name, 300, rng := np.random.default_rng(0))
        sp.fit(warm := warm.mask(rng.random(warm.shape) < 0.2)).impute(warm)
    for name in options.tables:
        rng = np.random.default_rng(options.seed)
        table = read(name, options.rows, rng)
        results.append(globals()[options.job](table, TARGETS[name], rng))
        if len(results) == 1:
            print_row("Table", "Rows", *results[0], header=True)
        print_row(name, len(table), *(f"{figure:.3g}" for figure in results[-1].values()))
    figures = pd.DataFrame(results, options.tables)
    for name, part in (("Mean", figures), ("Mean of the untuned", figures.drop(TUNED, errors="ignore"))):
        print_row(name, "", *(f"{figure:.3g}" for figure in part.mean()))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main()
