"""Single-cell quality: `python -m benchmarks.single_cell DATA cite|studies|files`."""

import sys
import tempfile
import warnings
from pathlib import Path

import anndata
import numpy as np
import pandas as pd

from benchmarks.peers import fit_mapie
from benchmarks.public_tables import interval_score, split
from benchmarks.timing import quick_session, seconds, show
from cqr_spark import CQR
from cqr_spark.cli.main import main
from cqr_spark.engines.spark.exchange import collect
from cqr_spark.singlecell import CellCQR
from cqr_spark.singlecell.targets import short_name


def cite(folder):
    """Ten proteins from RNA, over five 40/40/20 splits. MAPIE gets the same features, and log1p counts as targets."""
    data, rows = anndata.read_h5ad(folder / "citeseq_pbmc_bremsc.h5ad"), []
    for seed in range(5):
        parts = [data[part["i"].to_numpy()].copy() for part in split(pd.DataFrame({"i": range(data.n_obs)}), seed)]
        model = CellCQR(target="protein:*", calibrate_by="cell_type").fit(*parts[:2])
        out = collect(model.transform(parts[2]))
        x = [
            collect(model.preparation.table(model._open(part, {}), False))[model.features].to_numpy() for part in parts
        ]
        for protein in data.obsm["protein_expression"]:
            y, name = [part.obsm["protein_expression"][protein].to_numpy(float) for part in parts], short_name(protein)
            peer = fit_mapie((x[0], np.log1p(y[0])), (x[1], np.log1p(y[1]))).predict_interval(x[2])[1][:, :, 0]
            methods = {"cqr_spark": (out[f"{name}_lower"], out[f"{name}_upper"]), "MAPIE": np.expm1(np.sort(peer)).T}
            for method, (lower, upper) in methods.items():
                own = {"covered": (lower <= y[2]) & (y[2] <= upper), "score": interval_score(y[2], lower, upper)}
                rows.append(pd.DataFrame(own | {"method": method, "type": out["cell_type"], "protein": name}))
    rows = pd.concat(rows)
    summary = rows.groupby("method").agg(coverage=("covered", "mean"), score=("score", "mean"))
    by_type = rows.pivot_table("covered", "type", "method")
    show(summary.assign(ratio=summary["score"] / summary["score"]["MAPIE"], worst_type=by_type.min()).reset_index())
    show(by_type.assign(cells=rows.groupby("type").size() // 20).reset_index())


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
    quick_session()
    globals()[sys.argv[2]](Path(sys.argv[1], "single_cell"), *sys.argv[3:])
