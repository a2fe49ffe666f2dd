"""Each way in which cells are really saved gives the result of its clean twin."""

import gc

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
from scipy import io

from cqr_spark import CQRError
from cqr_spark.cli.main import main
from cqr_spark.engines.spark.exchange import collect
from cqr_spark.singlecell import CellCQR
from tests.singlecell.tissue import GENES, fitted, logged, query, tissue
from tests.tables_for_tests import written

RESULTS = ["cell_id", "CD3_prediction", "CD8_lower", "CD8_upper", "predicted_cluster"]
IDS = [f"ENSG{i:011}" for i in range(600)]


def clean():
    return query(tissue(600, 6))  # Square, so that rows could be taken for columns.


def assert_same(out, expected=None):
    out = out if isinstance(out, pd.DataFrame) else collect(out)
    expected = fitted().transform(clean()) if expected is None else expected
    pd.testing.assert_frame_equal(*(one[RESULTS].astype(object).reset_index(drop=True) for one in (out, expected)))


def write_mtx(data, folder, start=""):
    folder.mkdir(exist_ok=True, parents=True)
    io.mmwrite(folder / f"{start}matrix.mtx", data.X.T)
    (folder / f"{start}barcodes.tsv").write_text("\n".join(data.obs_names))
    (folder / f"{start}features.tsv").write_text("\n".join(map("\t".join, zip(IDS, GENES))))


def test_genes_are_matched_by_symbol_or_by_id():
    data = clean()
    data.var = pd.DataFrame({"feature_name": pd.Categorical(GENES)}, [f"{one}.7" for one in IDS])
    assert_same(fitted().transform(data))
    reference = tissue(300, 0)
    reference.var["gene_ids"] = IDS
    model = CellCQR(target="protein:*", n_clusters=4).fit(reference)
    data.var = data.var[[]]
    assert_same(model.transform(data), model.transform(clean()))
    with pytest.raises(CQRError, match=r"600 of the model's 600 genes are missing.*These cells have 'ENSG"):
        fitted().transform(data)


def test_counts_are_found_in_raw_when_x_is_scaled():
    data = clean()
    data.raw = logged(data, 1e4)
    data.X = data.X.toarray() - 0.5
    assert_same(fitted().transform(data))


def test_columns_that_differ_only_in_case_are_both_kept(spark, tmp_path):
    data = clean()
    data.obs = data.obs.assign(donor="a", Donor=np.float32(2), cell_id=7)
    out = collect(fitted().transform(written(data, tmp_path / "a.h5ad")))
    assert_same(out)
    assert out.iloc[0, 1:4].to_dict() == {"donor": "a", "Donor_2": 2, "obs_cell_id": 7}


def test_files_that_r_wrote_are_read(spark, tmp_path):
    data = clean()
    data.var["name"] = GENES
    data.raw = data.copy()
    with h5py.File(path := written(data, tmp_path / "r.h5ad"), "r+") as file:
        del file["raw/var"].attrs["column-order"]
        for key in ("X", "raw/X"):
            file[key].attrs.update({"encoding-type": np.bytes_("csr_matrix"), "encoding-version": np.bytes_("0.1.0")})
    for layer in ("X", "raw"):
        assert_same(fitted().transform(path, layer=layer))
    fitted().annotate(path, tmp_path / "out.h5ad")
    with h5py.File(tmp_path / "out.h5ad") as file:
        assert_same(anndata.io.read_elem(file["obsm/cqr"]).assign(cell_id=data.obs_names))


def test_a_named_matrix_is_the_one_that_is_read(spark, tmp_path):
    write_mtx(query(tissue(40, 7)), tmp_path)
    write_mtx(clean(), tmp_path, "GSM2_")
    assert_same(fitted().transform(tmp_path / "GSM2_matrix.mtx"))
    write_mtx(query(clean(), 0.5), tmp_path / "both")
    io.mmwrite(tmp_path / "both/spliced.mtx", clean().X.T)
    assert_same(fitted().transform(tmp_path / "both/spliced.mtx"))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.slow
def test_mudata_and_zarr_fit_and_score_as_anndata_does(spark, tmp_path, monkeypatch):
    mudata = pytest.importorskip("mudata")
    monkeypatch.setattr("cqr_spark.singlecell.files._CELLS_PER_RANGE", 300)
    reference = tissue(800, 0)
    proteins = anndata.AnnData(reference.obsm.pop("protein_expression")[::-1].astype(float))
    mudata.MuData({"rna": reference, "prot": proteins}).write(tmp_path / "reference.h5mu")
    assert_same(CellCQR(target="protein:*", n_clusters=4).fit(tmp_path / "reference.h5mu").transform(clean()))
    both = mudata.MuData({"rna": clean()})
    both.write(tmp_path / "new.h5mu")
    clean().write_zarr(tmp_path / "new.zarr")
    for one in (both, tmp_path / "new.h5mu", tmp_path / "new.zarr"):
        assert_same(fitted().transform(one))
    fitted().annotate(both)
    assert_same(both["rna"].obs.assign(cell_id=both.obs_names))


def test_samples_come_as_a_list_a_pattern_or_a_folder(spark, tmp_path):
    one, two = clean()[:250].copy(), clean()[250:, ::-1].copy()
    one.obs["age"], two.obs["age"], two.obs["site"] = 30, 41.5, "north"
    (tmp_path / "in").mkdir()
    paths = [written(one, tmp_path / "in/a.h5ad"), written(two, tmp_path / "in/b.h5ad")]
    (tmp_path / "in/notes.csv").write_text("a,b\n1,2\n")
    assert_same(fitted().transform([one, two]))
    for given in (paths, tmp_path / "in/*.h5ad"):
        assert_same(fitted().transform(given))
    fitted().save(tmp_path / "model")
    main(f"predict --model {tmp_path}/model --input {tmp_path}/in --output {tmp_path}/out --gates CD3=200".split())
    assert_same(out := pd.read_parquet(tmp_path / "out"))
    assert out.groupby("sample")["age"].mean().to_dict() == {"a": 30, "b": 41.5} and out["site"].count() == 350
    assert out["CD3_call"].eq("positive").equals(out["CD3_lower"] > 200) and "CD8_call" not in out
    with pytest.raises(CQRError, match="each sample in turn"):
        fitted().annotate(paths, tmp_path / "out.h5ad")


@pytest.mark.slow
def test_a_reference_in_several_samples_is_the_same_reference():
    whole = tissue(800, 0)
    model = CellCQR(target="protein:*", n_clusters=4).fit([whole[500:, ::-1], whole[:500]])
    assert_same(model.transform(clean()))


def test_cell_rangers_folders_give_each_called_cell_once(spark, tmp_path):
    for name, cells in (("a", clean()[:250]), ("b", clean()[250:])):
        write_mtx(cells, tmp_path / name / "outs/filtered_feature_bc_matrix")
        write_mtx(clean(), tmp_path / name / "outs/raw_feature_bc_matrix")
    assert_same(out := collect(fitted().transform(tmp_path)))
    assert out["sample"].value_counts().to_dict() == {"a": 250, "b": 350}


def test_samples_may_spell_a_column_differently_but_not_scale_their_proteins_so():
    one, two = tissue(100, 8), tissue(100, 9)
    one.obs["hash"], two.obs = np.uint64(2**63 + 5), two.obs.rename(columns=str.upper)
    out = fitted().transform([one, two])
    assert out["cell_type"].tolist() == [*one.obs["cell_type"], *two.obs["CELL_TYPE"]]
    assert out["hash"].iloc[0] == "9223372036854775813"
    two.obsm["protein_expression"] = np.log1p(two.obsm["protein_expression"])
    with pytest.raises(CQRError, match="sample '1' are counts, and those of '2' are normalised"):
        CellCQR(target="CD3").fit([one, two])


@pytest.mark.slow
def test_a_file_is_closed_once_it_has_been_read(spark, tmp_path, monkeypatch):
    monkeypatch.setattr("cqr_spark.singlecell.files._CELLS_PER_RANGE", 100)
    path = written(tissue(200, 8), tmp_path / "cells.h5ad")
    gc.disable()
    try:
        assert len(collect(CellCQR(target="CD3", n_clusters=4).fit(path).transform(path))) == 200
        written(anndata.read_h5ad(path)[:10].copy(), path)
    finally:
        gc.enable()
    assert anndata.read_h5ad(path).n_obs == 10
