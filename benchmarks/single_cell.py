"""Single-cell quality: `python -m benchmarks.single_cell DATA cite|transfer|picture|studies|files`."""

import sys
import tempfile
import warnings
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
from sklearn.decomposition import PCA
from sklearn.linear_model import RidgeCV
from sklearn.neighbors import KNeighborsRegressor

from benchmarks.public_tables import interval_score
from benchmarks.timing import quick_session, seconds, show
from cqr_spark import CQR
from cqr_spark.cli.main import main
from cqr_spark.singlecell import CellCQR
from cqr_spark.singlecell.targets import short_name

MARKERS = {
    "CD3": ("CD4+ T cells", 490),
    "CD4": ("CD4+ T cells", 1480),
    "CD8a": ("CD8+ T cells", 2440),
    "CD19": ("B cells", 490),
    "CD14": ("CD14+ monocytes", 400),
    "CD16": ("NK cells", 1480),
    "CD56": ("NK cells", 330),
}
"""Each marker's own cell type, and the count at the dip between its two modes, which was read from a histogram."""
FITTED = 950


def blood(folder):
    data = anndata.read_h5ad(folder / "citeseq_pbmc_bremsc.h5ad")
    data.obsm["protein_expression"] = data.obsm["protein_expression"].rename(columns=short_name)
    return data


def splits(data):
    for seed in range(5):
        order = np.random.default_rng(seed).permutation(data.n_obs)
        yield data[order[:FITTED]].copy(), data[order[FITTED:]].copy(), np.random.default_rng(seed)


def changed(data, rng, depth=1.0, filtered=False, stimulated=0):
    """Return a query with no labels."""
    x = data.X.tocsr().copy()
    x.data = rng.binomial(x.data.astype(int), depth).astype(np.float32)
    x.eliminate_zeros()
    detected = np.bincount(x.indices, minlength=x.shape[1])
    x.data[np.isin(x.indices, rng.choice(np.flatnonzero(detected > 0.05 * len(data)), stimulated, replace=False))] *= 10
    query = anndata.AnnData(x, data.obs[[]], data.var[[]])
    return query[:, detected >= 3].copy() if filtered else query


def peers(fitted, test):
    """Return the correlations of ridge and of 15 neighbours, and the interval score of ridge with split conformal."""
    x = [(one.X.multiply(1e4 / one.X.sum(axis=1))).tocsr().log1p() for one in (fitted, test)]
    y = [np.log1p(one.obsm["protein_expression"].to_numpy(float)) for one in (fitted, test)]
    genes = np.argsort(np.ravel(np.square(x[0].mean(axis=0)) - x[0].power(2).mean(axis=0)))[:2000]
    pca = PCA(100, random_state=0).fit(x[0][:, genes].toarray())
    z, cut = [pca.transform(one[:, genes].toarray()) for one in x], FITTED * 3 // 4
    ridge = RidgeCV(np.logspace(0, 4, 9), alpha_per_target=True)
    found = [ridge.fit(z[0], y[0]).predict(z[1]), KNeighborsRegressor(15).fit(z[0][:, :30], y[0]).predict(z[1][:, :30])]
    errors = np.abs(ridge.fit(z[0][:cut], y[0][:cut]).predict(z[0][cut:]) - y[0][cut:])
    q, centre = np.sort(errors, axis=0)[int(np.ceil(0.9 * (len(errors) + 1))) - 1], ridge.predict(z[1])
    return *(correlations(one, y[1]) for one in found), interval_score(y[1], centre - q, centre + q).mean(axis=0)


def correlations(found, y):
    return pd.DataFrame(found).corrwith(pd.DataFrame(y)).to_numpy()


def cite(folder, label=None):
    """Ten proteins from RNA, over five splits, for queries without labels."""
    queries = {"as measured": {}, **{f"depth {one}": {"depth": one} for one in (0.5, 0.25, 0.1)}}
    queries |= {"filtered genes": {"filtered": True}, "filtered, depth 0.1": {"filtered": True, "depth": 0.1}}
    queries |= {f"{count} genes tenfold": {"stimulated": count} for count in (100, 500)}
    rows, theirs, ours = [], [], {name: [] for name in queries}
    for fitted, test, rng in splits(blood(folder)):
        model, truth = (
            CellCQR(target="protein:*", calibrate_by=label or []).fit(fitted),
            test.obsm["protein_expression"],
        )
        theirs.append(peers(fitted, test))
        for name, how in queries.items():
            out = model.transform(changed(test, rng, **how), gates={one: gate for one, (_, gate) in MARKERS.items()})
            centre, lower, upper = (out[truth.columns + end].to_numpy() for end in ("_prediction", "_lower", "_upper"))
            y, *logs = map(np.log1p, (truth.to_numpy(float), centre, lower, upper))
            ours[name].append([correlations(logs[0], y), interval_score(y, *logs[1:]).mean(axis=0)])
            for protein, values in truth.items():
                kind, gate = MARKERS.get(protein, (None, np.inf))
                own = {"covered": values.between(out[f"{protein}_lower"], out[f"{protein}_upper"])}
                own |= {
                    "own": test.obs["cell_type"] == kind,
                    "positive": values > gate,
                    "caveat": out["caveat"].notna(),
                }
                rows.append(pd.DataFrame(own | {"query": name, "protein": protein, "call": out.get(f"{protein}_call")}))
    ridge, neighbours, score = np.mean(theirs, axis=0)
    print(f"Correlation of ridge {ridge.mean():.3f}, of 15 neighbours {neighbours.mean():.3f}", end="")
    print(f", of the better for each protein {np.maximum(ridge, neighbours).mean():.3f}")

    def figures(name, own):
        (correlation, own_score), positive = np.mean(ours[name], axis=0), own[own["positive"]]
        calls = pd.crosstab(positive["protein"], positive["call"], normalize="index")
        calls = calls.reindex(columns=["negative", "positive"], fill_value=0)
        return {
            "query": name,
            "least coverage": own.groupby("protein")["covered"].mean().min(),
            "in own type": own[own["own"]].groupby("protein")["covered"].mean().min(),
            "most called negative": calls["negative"].max(),
            "of": calls["negative"].idxmax(),
            "CD3 positive": calls["positive"]["CD3"],
            "CD19 positive": calls["positive"]["CD19"],
            "caveats": own["caveat"].mean(),
            "correlation": correlation.mean(),
            "score / ridge's": own_score.mean() / score.mean(),
        }

    show(figures(name, own) for name, own in pd.concat(rows).groupby("query", sort=False))


def transfer(folder):
    """Fit on one tissue, and call markers in the other. A cell clearly bears one at twice its own study's gate."""
    start = "openproblems_bmmc_cite_starter.output_"
    marrow, proteins = (anndata.read_h5ad(folder / f"{start}{end}.h5ad") for end in ("rna", "mod2"))
    counts = pd.DataFrame(proteins.layers["counts"].toarray(), proteins.obs_names, proteins.var_names)
    marrow.obsm["protein_expression"] = counts.rename(columns={"CD8": "CD8a"})[list(MARKERS)]
    tissues = {"blood": blood(folder), "marrow": marrow}
    models = {name: CellCQR(target=[f"protein:{one}" for one in MARKERS]).fit(data) for name, data in tissues.items()}
    results = []
    for reference, query in (("blood", "marrow"), ("marrow", "blood")):
        out, truth = models[reference].transform(tissues[query], calls=True), tissues[query].obsm["protein_expression"]
        for marker, gate in models[query].gates.items():
            calls = out.loc[truth[marker] > 2 * gate, f"{marker}_call"]
            own = {
                "reference": reference,
                "marker": marker,
                "gate": models[reference].gates[marker],
                "cells": len(calls),
            }
            shares = {call: (calls == call).mean() for call in ("negative", "positive")}
            results.append(own | shares | {"caveats": out["caveat"].notna().mean()})
    show(results)


def picture(folder):
    """Draw the picture of docs/marker-calls.md, by the guide's own code."""
    import matplotlib.pyplot as plt

    reference, test, rng = next(splits(blood(folder)))
    query, guide = changed(test, rng, depth=0.5), Path(__file__).parents[1] / "docs/marker-calls.md"
    CellCQR(target="protein:*", calibrate_by="cell_type").fit(reference).annotate(query, calls=True)
    plt.switch_backend("agg")
    exec(guide.read_text().split("```py\n")[1].split("```")[0], {"query": query})
    plt.savefig(guide.with_suffix(".png"), dpi=60, bbox_inches="tight")


def studies(folder):
    """CD4 from the other proteins and the cell type, on a tenth of the cells, holding out each third in turn."""
    cells = pd.read_parquet(folder / "adtnorm_13_studies.parquet").sample(frac=0.1, random_state=0).reset_index()
    features = [name for name in cells if name.startswith("CD") and name != "CD4"] + ["cell_type_l1"]
    results = []
    for unit in ("index", "sample", "study_name"):
        fold = pd.factorize(cells[unit])[0] % 3
        estimator = CQR(
            target="CD4", features=features, floor=0, integer=True, split_by=[] if unit == "index" else unit
        )
        for held in range(3):
            model, new = estimator.fit(cells[fold != held]), cells[fold == held].dropna(subset="CD4")
            few = new.groupby("sample").cumcount() < np.minimum(
                100, new.groupby("sample")["sample"].transform("size") // 2
            )
            # One recalibration serves every new sample, each from its own cells.
            again = model.recalibrate(new[few], calibrate_by="sample")
            for when, one in (("before", model), ("after", again)):
                out = one.transform(new[~few])
                covered = out["CD4"].between(out["lower"], out["upper"])
                results.append(
                    pd.DataFrame({"held out": unit, "when": when, "sample": out["sample"], "covered": covered})
                )
    groups = pd.concat(results).groupby(["held out", "when"], sort=False)
    show(
        {
            "held out": unit,
            "when": when,
            "coverage": own["covered"].mean(),
            "lowest tenth of samples": own.groupby("sample")["covered"].mean().quantile(0.1),
        }
        for (unit, when), own in groups
    )


def files(folder, *names):
    """Each file, or those named, as it is, through the command."""
    second = folder / "openproblems_bmmc_cite_starter.output_mod2.h5ad"
    cases = {
        "citeseq_pbmc_bremsc.h5ad": ("protein:CD4 CD8a --calibrate-by cell_type", ""),
        "10x_pbmc68k_reduced.h5ad": ("CST3", ""),
        "10x_v3/filtered_feature_bc_matrix.h5": ("ITGB2", ""),
        "10x_v3/filtered_feature_bc_matrix": ("ITGB2", ""),
        second.name: ("CD86", ""),
        "adtnorm_13_studies.parquet": ("CD4 --exclude ADTseqDepth --split-by sample", ""),
        "openproblems_bmmc_cite_starter.output_rna.h5ad": ("protein:*", f"--proteins {second}"),
    }
    results = []
    for name in names or cases:
        target, more = cases[name]
        with tempfile.TemporaryDirectory() as out:
            lines = {
                "fit": f"--target {target} {more}",
                "predict": f"--output {out}/p",
                "evaluate": f"--output {out}/e {more if '--proteins' in more else ''}",
            }
            shared = f"--input {folder / name} --model {out}/m"
            results.append(
                {"file": name}
                | {job: seconds(lambda a=f"{job} {shared} {line}": main(a.split())) for job, line in lines.items()}
            )
    show(results)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "Variable names are not unique")
    if sys.argv[2] == "files":
        quick_session()
    globals()[sys.argv[2]](Path(sys.argv[1], "single_cell"), *sys.argv[3:])
