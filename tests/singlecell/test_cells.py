import gzip

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
from pyspark.ml.linalg import Vectors
from scipy import io, sparse

from cqr_spark import CQRError, Model
from cqr_spark.cli.main import main
from cqr_spark.engines.spark.exchange import collect
from cqr_spark.singlecell import CellCQR, CellModel, read_cells
from cqr_spark.singlecell.targets import find_targets
from tests.tables_for_tests import GENES, PROTEINS, QUICK, cells, written

pytestmark = pytest.mark.filterwarnings("ignore:Variable names are not unique")
BOUNDS = ["CD4_lower", "CD4_upper", "G0_lower", "G0_upper"]


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    path = written(cells(1200), tmp_path_factory.mktemp("cells") / "train.h5ad")
    return CellCQR(target=["protein:CD4", "G0"], calibrate_by="cell_type", split_by="donor", n_clusters=6).fit(path)


@pytest.fixture(scope="module")
def expected(fitted):
    return fitted.transform(cells(seed=1)).reset_index(drop=True)


def test_each_cell_type_is_covered_with_whole_bounds_from_expression_alone(fitted, expected, tmp_path):
    assert expected.columns[:5].tolist() == ["cell_id", "cell_type", "donor", "age", "CD4_prediction"]
    assert (expected[BOUNDS] >= 0).all().all() and (expected[BOUNDS] % 1 == 0).all().all()
    assert (expected["CD4_upper"] - expected["CD4_lower"]).median() < 60 and "cell_type" not in fitted.model.features
    evaluation = fitted.evaluate(cells(seed=1))
    truth = pd.Series(cells(seed=1).obsm["protein_expression"][PROTEINS[0]].to_numpy())
    covered = truth.between(expected["CD4_lower"], expected["CD4_upper"]).groupby(expected["cell_type"]).mean()
    found = evaluation.by("cell_type").query("target == 'CD4'").set_index("value")["coverage"]
    assert found.to_dict() == pytest.approx(covered.to_dict()) and covered.min() > 0.85
    assert evaluation.overall["mean_width"][0] == pytest.approx(expected.eval("CD4_upper - CD4_lower").mean())
    html = evaluation.to_html()
    assert (
        "Coverage by target and group" in html and "Coverage by target and donor" in html and "expressing cells" in html
    )


def test_cells_get_whole_quantiles_and_probabilities(fitted):
    out = fitted.transform(cells(seed=1), quantiles=0.5, above=200)
    assert (out["CD4_p50"] % 1 == 0).all() and (out["CD4_prob_above_200"] > 0.5).eq(
        out["cell_type"] == "T"
    ).mean() > 0.99


def test_a_target_gene_does_not_leak_into_its_features(fitted, expected):
    data = cells(seed=1)
    data.X = data.X.toarray()
    data.X[:, GENES.index("G0")] += 1000
    pd.testing.assert_frame_equal(fitted.transform(data)[BOUNDS].reset_index(drop=True), expected[BOUNDS])
    with pytest.raises(CQRError, match="leak"):
        CellCQR(target="G0", embedding="X_pca").fit(data)
    with pytest.raises(CQRError, match="leak"):
        CellCQR(target="protein:CD4", embedding="protein_expression").fit(data)


def test_proteins_are_counts_only_if_every_label_is():
    data = cells(900)
    levels = np.log1p(data.obsm["protein_expression"]) - 3
    levels[:600] = np.nan
    data.obsm["protein_expression"] = levels.assign(note="text")
    lower = CellCQR(target="CD8a", quantile_model=QUICK).fit(data).transform(data)["CD8a_lower"]
    assert lower.min() < 0 and (lower % 1 != 0).all()


def test_a_backed_file_is_read_with_its_changes(spark, fitted, expected, tmp_path):
    path = written(cells(seed=1), tmp_path / "new.h5ad")
    backed = anndata.read_h5ad(path, backed="r")
    backed.obs["donor"] = -1
    pd.testing.assert_frame_equal(fitted.transform(backed).reset_index(drop=True), expected.assign(donor=-1))
    pd.testing.assert_frame_equal(collect(fitted.transform(path)), expected)
    fitted.annotate(backed, tmp_path / "out.h5ad")
    assert anndata.read_h5ad(tmp_path / "out.h5ad").obsm["cqr"]["G0_upper"].tolist() == expected["G0_upper"].tolist()


@pytest.mark.parametrize("form", ["shuffled genes", "dense", "csc", "layer", "raw"])
def test_every_layout_read_by_executors_gives_the_same_bounds(spark, fitted, expected, tmp_path, monkeypatch, form):
    monkeypatch.setattr("cqr_spark.singlecell.files._CELLS_PER_RANGE", 300)
    data, where = cells(seed=1), {}
    if form == "shuffled genes":
        data = data[:, np.random.default_rng(0).permutation(80)].copy()
    elif form in ("dense", "csc"):
        data.X = data.X.toarray() if form == "dense" else data.X.tocsc()
    else:
        data.raw, where = data.copy(), {"layer": "raw"} if form == "raw" else {}
        data.layers["counts" if form == "layer" else "other"] = data.X.copy()
        data.X = data.X.log1p()
    out = fitted.transform(written(data, tmp_path / "new.h5ad"), **where)
    pd.testing.assert_frame_equal(collect(out), expected, check_exact=True)


@pytest.mark.slow
def test_10x_files_and_spark_tables_give_the_same_predictions(spark, tmp_path):
    data = cells(400)
    counts = sparse.hstack([data.X, data.obsm["protein_expression"].to_numpy()]).tocsr().astype(int)
    names, kinds = GENES + PROTEINS, ["Gene Expression"] * 80 + ["Antibody Capture"] * 2
    with h5py.File(tmp_path / "m.h5", "w") as file:
        parts = {"data": counts.data, "indices": counts.indices, "indptr": counts.indptr, "shape": counts.shape[::-1]}
        text = {"barcodes": list(data.obs_names), "features/name": names, "features/feature_type": kinds}
        for key, values in (parts | {key: np.array(values, "S") for key, values in text.items()}).items():
            file[f"matrix/{key}"] = values
    (tmp_path / "mtx").mkdir()
    with gzip.open(tmp_path / "mtx/matrix.mtx.gz", "wb") as file:
        io.mmwrite(file, counts.T)
    pd.DataFrame({"id": range(82), "name": names, "kind": kinds}).to_csv(
        tmp_path / "mtx/features.tsv.gz", sep="\t", header=False, index=False
    )
    (tmp_path / "mtx/barcodes.tsv").write_text("\n".join(data.obs_names))

    estimator = CellCQR(target="CD8a", quantile_model=QUICK)
    model, table = estimator.fit(tmp_path / "m.h5"), read_cells(data)
    expected = model.transform(data)["CD8a_upper"].tolist()
    assert model.transform(collect(table), genes=GENES)["CD8a_upper"].tolist() == expected
    assert collect(estimator.fit(table).transform(table))["CD8a_upper"].tolist() == expected
    rows = [(Vectors.sparse(80, row.indices, row.data), row.toarray()[0].tolist()) for row in data.X]
    vectors = spark.createDataFrame(rows, ["vector", "array"])
    for source, where in [
        (tmp_path / "mtx", {}),
        *((vectors, {"counts_col": c, "genes": GENES}) for c in vectors.columns),
    ]:
        assert collect(model.transform(source, **where).select("CD8a_upper"))["CD8a_upper"].tolist() == expected


def test_in_a_file_of_proteins_alone_each_is_predicted_from_the_others():
    data = cells(400)
    data.var["feature_types"] = "ADT"
    del data.obsm["protein_expression"]
    assert set(CellCQR(target="G0", quantile_model=QUICK).fit(data).preparation.reference.genes) == set(GENES) - {"G0"}
    with pytest.raises(CQRError, match="write 'G0' alone"):
        CellCQR(target="protein:G0").fit(data)


def test_targets_are_found_by_name_and_a_shared_name_says_how_to_choose():
    available = {"gene": ["CD4", "CD8A"], "protein": PROTEINS, "obs": ["age"]}
    with pytest.raises(CQRError, match="'gene:CD4', 'protein:CD4'"):
        find_targets(["CD4"], available)
    found = find_targets(["protein:*", "gene:CD4", "age"], available)
    assert [target.label for target in found] == ["protein_CD4", "CD8a", "gene_CD4", "age"]
    assert [target.kind for target in find_targets(["CD8a", "CD8A"], available)] == ["protein", "gene"]


@pytest.mark.slow
def test_the_command_writes_a_copy_with_results_in_the_inputs_order(spark, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("cqr_spark.singlecell.files._CELLS_PER_RANGE", 300)
    data = cells()
    proteins = data.obsm.pop("protein_expression")
    written(anndata.AnnData(proteins[::-1].astype(float)), "adt.h5ad")
    written(data, "rna.h5ad")
    before = (tmp_path / "rna.h5ad").read_bytes()
    fit = "fit --input rna.h5ad --proteins adt.h5ad --target CD8a --embedding X_pca --calibrate-by cell_type --model m"
    main([*fit.split(), "--quantile-model", "{kind: lightgbm, n_estimators: 40}"])
    main(["explain", "--model", "m", "--input", "rna.h5ad", "--output", "out.h5ad"])
    out = anndata.read_h5ad("out.h5ad")
    assert (tmp_path / "rna.h5ad").read_bytes() == before and (out.X != data.X).nnz == 0
    results = out.obsm["cqr"]
    assert results["CD8a_upper"].tolist() == collect(CellModel.load("m").transform("rna.h5ad"))["CD8a_upper"].tolist()
    main(
        [
            "predict",
            "--model",
            "m",
            "--input",
            written(fresh := cells(2000, seed=1), "fresh.h5ad"),
            "--output",
            "f.h5ad",
        ]
    )
    unseen, truth = anndata.read_h5ad("f.h5ad").obsm["cqr"], fresh.obsm["protein_expression"]["CD8a"]
    assert (
        0.86 < truth.between(unseen["CD8a_lower"], unseen["CD8a_upper"]).mean() < 0.97 and "CD8a_reducible" in results
    )

    written(anndata.AnnData(proteins[:150] * 3.0), "few.h5ad")
    main(["recalibrate", "--model", "m", "--input", "rna.h5ad", "--proteins", "few.h5ad", "--output", "m2"])
    assert CellModel.load("m2").model.thresholds["n"].sum() == 150
    with pytest.raises(SystemExit, match="no values for 'protein:CD8a'"):
        main(["evaluate", "--model", "m", "--input", "rna.h5ad", "--output", "report"])


@pytest.mark.parametrize("method", ["transform", "explain", "evaluate", "recalibrate", "monitor"])
def test_a_misspelt_keyword_is_refused(fitted, method):
    with pytest.raises(CQRError, match="Did you mean 'layer'"):
        getattr(fitted, method)(cells(10), layr="counts")


def test_an_h5ad_is_built_elsewhere_and_copied_whole(fitted, tmp_path, monkeypatch):
    opened, open_file = [], h5py.File.__init__
    monkeypatch.setattr(h5py.File, "__init__", lambda *a, **k: opened.append(str(a[1])) or open_file(*a, **k))
    fitted.annotate(cells(10), (tmp_path / "out.h5ad").as_uri())
    assert opened and not [name for name in opened if str(tmp_path) in name]
    assert len(anndata.read_h5ad(tmp_path / "out.h5ad").obsm["cqr"]) == 10


def test_monitor_alarms_at_another_mix_of_cells_and_at_shifted_proteins(fitted):
    data = cells(seed=3)
    steady = fitted.monitor(data)
    assert steady.labelled and not steady.drifted and isinstance(fitted, Model)
    data.obsm["protein_expression"] *= 3
    alarms = fitted.monitor(data[data.obs["cell_type"] == "T"].copy()).alarms
    assert "cluster shift" in set(alarms["check"]) and set(alarms.query("check == 'coverage'")["target"]) == {"CD4"}
