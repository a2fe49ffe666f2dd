"""Queries that differ from the reference in depth, genes, labels, state or normalisation."""

import subprocess
import sys

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from cqr_spark import CQRError, load
from cqr_spark.errors import GateFailed
from cqr_spark.singlecell import CellCQR
from tests.singlecell.tissue import GATE, OWN, fitted, logged, query, tissue

NEW = tissue(2000, 1)
TRUTH = NEW.obsm["protein_expression"]
GATES = dict.fromkeys(OWN, GATE)


def covered(out, truth=TRUTH):
    return pd.DataFrame({name: own.between(out[f"{name}_lower"], out[f"{name}_upper"]) for name, own in truth.items()})


@pytest.mark.parametrize("label", [None, "cell_type"])
@pytest.mark.parametrize(("depth", "genes"), [(1, 1), (0.3, 1), (0.08, 1), (1, 0.4)])
def test_each_marker_is_covered_in_its_own_type_at_any_depth_without_labels(label, depth, genes):
    model = fitted(calibrate_by=label) if label else fitted()
    out = model.transform(query(NEW, depth)[:, np.random.default_rng(0).random(600) < genes], gates=GATES)
    inside = covered(out)
    assert inside.mean().between(0.88, 0.97).all() and out["caveat"].notna().mean() < 0.03
    for marker, kind in OWN.items():
        assert inside.loc[NEW.obs["cell_type"] == kind, marker].mean() > 0.8
        assert (out.loc[TRUTH[marker] > GATE, f"{marker}_call"] == "negative").mean() < 0.05


def test_deep_cells_are_called_and_shallow_ones_are_less_sure():
    deep, shallow = (fitted().transform(query(NEW, depth), calls=True, above=GATE) for depth in (1, 0.03))
    for marker in ("CD3", "CD19"):
        right = np.where(TRUTH[marker] > GATE, "positive", "negative")
        assert 60 < fitted().gates[marker] < 400 and (deep[f"{marker}_call"] == right).mean() > 0.9
    assert (shallow["CD8_call"] == "uncertain").mean() > (deep["CD8_call"] == "uncertain").mean() + 0.1
    chance, happened = shallow["CD8_prob_above_200"], TRUTH["CD8"] > GATE
    for _, own in chance.groupby(np.digitize(chance, [0.1, 0.4])):
        assert own.mean() == pytest.approx(happened[own.index].mean(), abs=0.1)


def test_quantiles_agree_with_the_bounds_and_the_mean_with_the_cells():
    out = fitted().transform(NEW, quantiles=[0.05, 0.5, 0.95], mean=True)
    assert out["CD3_p5"].equals(out["CD3_lower"]) and out["CD3_p95"].equals(out["CD3_upper"])
    assert (TRUTH["CD3"] <= out["CD3_p50"]).mean() == pytest.approx(0.5, abs=0.06)
    assert out["CD3_mean"].mean() == pytest.approx(TRUTH["CD3"].mean(), rel=0.08)
    assert out["CD8_upper"].max() <= tissue(800, 0).obsm["protein_expression"]["CD8"].max()


def test_a_label_is_used_only_where_it_is_the_references(caplog):
    model, shallow, kinds = fitted(calibrate_by="cell_type"), query(NEW, 0.08), NEW.obs["cell_type"]
    results = ["CD8_lower", "CD8_upper", "predicted_cell_type"]

    def labelled(labels):
        shallow.obs["Cell_Type"] = labels
        return model.transform(shallow)[results]

    without, given = model.transform(shallow)[results], labelled(kinds.str.upper())
    assert (model.transform(query(NEW))["predicted_cell_type"] == kinds).mean() > 0.95
    assert given.eval("CD8_upper - CD8_lower").mean() < 0.8 * without.eval("CD8_upper - CD8_lower").mean()
    assert covered(given, TRUTH[["CD8"]]).groupby(kinds).mean().min().item() > 0.85
    pd.testing.assert_frame_equal(labelled(kinds + " cell"), without)
    swapped = {"helper": "B", "B": "monocyte", "monocyte": "killer", "killer": "helper"}
    pd.testing.assert_frame_equal(labelled(kinds.map(swapped)), without)
    assert "does not mean what the reference's does" in caplog.text


def test_a_type_that_the_reference_lacks_gets_a_caveat_and_no_call():
    strangers = tissue(200, 2, shares=(0, 0, 0, 0, 1))
    out = fitted().transform(query(strangers), calls=True)
    assert out["caveat"].str.contains("distance from the reference").mean() > 0.95
    assert covered(out, strangers.obsm["protein_expression"]).mean().min() > 0.85
    assert (out.filter(like="_call") == "uncertain").mean().min() > 0.95
    with pytest.raises(GateFailed, match="Nothing was written"):
        fitted().annotate(strangers, max_caveats=0.2)
    assert list(strangers.obs) == ["cell_type"]


@pytest.mark.parametrize("raised", [slice(120, 160), slice(300, 400)])
def test_a_stimulus_makes_no_marker_negative(raised):
    counts = NEW.X.toarray()
    counts[:, raised] *= 10
    out = fitted().transform(anndata.AnnData(counts, NEW.obs[[]], NEW.var), gates=GATES)
    assert all((out.loc[TRUTH[marker] > GATE, f"{marker}_call"] == "negative").mean() < 0.05 for marker in OWN)


@pytest.mark.parametrize("form", ["per million", "log2", "not logged", "float16", "fractions"])
def test_values_that_were_normalised_give_the_result_of_their_counts(form):
    plain = query(NEW[:300])
    other = logged(plain, 1e6 if form == "per million" else 1e4)
    jittered = plain.X.data + np.random.default_rng(0).uniform(-0.4, 0.4, plain.X.nnz)
    other.X = {
        "log2": other.X / np.log(2),
        "not logged": other.X.expm1(),
        "float16": plain.X.toarray().astype(np.float16),
        "fractions": sparse.csr_matrix((jittered, plain.X.indices, plain.X.indptr), plain.shape),
    }.get(form, other.X)
    pd.testing.assert_frame_equal(fitted().transform(other), fitted().transform(plain))


@pytest.mark.slow
def test_a_reference_of_normalised_values_takes_any_total_and_scaled_values_are_refused():
    def smoothed(data, total):
        data = data.copy()
        data.X = data.X.multiply(np.random.default_rng(data.n_obs).uniform(0.7, 1.3, data.shape)).tocsr()
        return logged(data, total)

    model = CellCQR(target=["CD3", "GENE3"], n_clusters=4).fit(smoothed(tissue(600, 0), 1e4))
    usual, other = (model.evaluate(smoothed(NEW, total)).overall for total in (1e4, 1e6))
    assert usual["coverage"].between(0.88, 0.97).all()
    assert other["coverage"].tolist() == pytest.approx(usual["coverage"].tolist(), abs=0.005)
    scaled = anndata.AnnData(logged(NEW[:50], 1e4).X.toarray() - 1, var=NEW.var)
    for one in (model, fitted()):
        with pytest.raises(CQRError, match="these cells hold scaled values"):
            one.transform(scaled)


@pytest.mark.slow
def test_clr_is_worked_out_from_counts_and_labels_on_another_scale_are_refused():
    clr = np.log1p(TRUTH).sub(np.log1p(TRUTH).mean(axis=1), axis=0)
    model = fitted(clr=True).recalibrate(tissue(400, 3))
    assert covered(model.transform(NEW), clr).mean().between(0.86, 0.96).all()
    normalised = NEW.copy()
    normalised.obsm["protein_expression"] = clr
    with pytest.raises(CQRError, match="clr=True"):
        CellCQR(target="CD3", n_clusters=4).fit(normalised[:300]).recalibrate(NEW[300:])
    with pytest.raises(CQRError, match="proteins are counts, and these are normalised"):
        fitted().evaluate(normalised)
    with pytest.raises(CQRError, match="must be counts"):
        model.evaluate(normalised)


def test_recalibration_follows_brighter_staining_and_refuses_the_cells_that_trained():
    bright = NEW.copy()
    bright.obsm["protein_expression"] = TRUTH * 3
    model = fitted().recalibrate(bright[:600])
    out = model.transform(bright[600:], calls=True)
    assert (out["CD3_prediction"] / TRUTH["CD3"][600:]).median() == pytest.approx(3, rel=0.1)
    assert model.gates["CD3"] == pytest.approx(3 * fitted().gates["CD3"], rel=0.15)
    assert (out["CD3_call"] == np.where(TRUTH["CD3"][600:] > GATE, "positive", "negative")).mean() > 0.9
    assert fitted().recalibrate(NEW[:600]).gates == fitted().gates
    assert covered(model.transform(bright[600:]), TRUTH[600:] * 3).mean().between(0.86, 0.96).all()
    with pytest.raises(CQRError, match="also trained this model"):
        fitted().recalibrate(tissue(800, 0))


@pytest.mark.parametrize("depth", [0.1, 1, 6])
def test_a_genes_count_is_covered_in_shallower_and_in_deeper_cells(depth):
    cells = query(NEW, min(depth, 1))
    if depth > 1:
        cells.X = sparse.csr_matrix(np.random.default_rng(0).poisson(depth * NEW.X.toarray()))
    gene = NEW.var_names[np.argmax(np.ravel(NEW.X[:, :40].sum(axis=0)))]
    assert fitted(target=gene).evaluate(cells).coverage > 0.87


@pytest.mark.slow
def test_obs_columns_are_features_targets_and_groups():
    def described(data):
        rng = np.random.default_rng(data.n_obs)
        data.obs = data.obs.assign(dose=rng.normal(size=data.n_obs), batch=rng.choice(["x", "y"], data.n_obs))
        data.obs["size"] = 5 * data.obs["dose"] + rng.normal(size=data.n_obs) * np.where(data.obs["batch"] == "x", 1, 3)
        return data

    settings = {"features": "dose", "calibrate_by": "batch", "n_clusters": 4}
    model, new = CellCQR(target="size", **settings).fit(described(tissue(800, 0))), described(NEW.copy())
    found = model.evaluate(new).by("batch").set_index("value")
    assert found["coverage"].between(0.86, 0.96).all() and found["mean_width"]["x"] < 0.6 * found["mean_width"]["y"]
    new.obs["dose"] = np.nan
    assert model.transform(new[:5])["caveat"].str.contains("missing: dose").all()


def test_annotate_adds_columns_that_can_be_replaced_and_saved(tmp_path):
    cells = query(NEW[:100])
    expected = fitted().transform(cells, calls=True).drop(columns="cell_id")
    for _ in range(2):
        fitted().annotate(cells, calls=True)
    assert list(cells.obs) == list(expected) and cells.obs["CD3_upper"].equals(expected["CD3_upper"])
    assert list(cells.obs["CD3_call"].cat.categories) == ["negative", "uncertain", "positive"]
    assert cells.obs["CD3_call"].tolist() == expected["CD3_call"].tolist()
    assert fitted().transform(cells)["CD3_upper"].equals(expected["CD3_upper"])
    cells.write_h5ad(tmp_path / "saved.h5ad")
    theirs = query(NEW[:100])
    theirs.obs["caveat"] = "mine"
    with pytest.raises(CQRError, match="obs already has 'caveat'"):
        fitted().annotate(theirs)
    with pytest.raises(CQRError, match="give output"):
        fitted().annotate(tmp_path / "saved.h5ad")


@pytest.mark.slow
def test_a_saved_model_annotates_an_object_without_pyspark(tmp_path):
    fitted(calibrate_by="cell_type").save(tmp_path / "model")
    expected = fitted(calibrate_by="cell_type").transform(tissue(50, 4), calls=True)
    pd.testing.assert_frame_equal(load(tmp_path / "model").transform(tissue(50, 4), calls=True), expected)
    code = f"""if True:
        import sys
        sys.modules["pyspark"] = None
        from cqr_spark import load
        from tests.singlecell.tissue import tissue
        load({str(tmp_path / "model")!r}).annotate(cells := tissue(50, 4))
        print(cells.obs["CD3_upper"].sum())"""
    found = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert float(found.stdout) == expected["CD3_upper"].sum()


@pytest.mark.slow
def test_a_large_reference_is_sampled_from_its_labelled_cells(caplog):
    data = tissue(3000, 5)
    data.obsm["protein_expression"] = data.obsm["protein_expression"].astype(float)
    data.obsm["protein_expression"].iloc[:2300] = np.nan
    model = CellCQR(target="CD3", max_training_mb=1, n_clusters=4).fit(data)
    assert model.summary["training_rows"] == 500 and "Using a random 500" in caplog.text


def test_an_empty_cell_gets_a_caveat_whatever_its_label():
    empty = anndata.AnnData(np.zeros((3, 600)), NEW.obs[:3], NEW.var)
    out = fitted(calibrate_by="cell_type").transform(empty, calls=True)
    assert out["caveat"].notna().all() and (out["CD3_call"] == "uncertain").all()


@pytest.mark.slow
def test_another_models_annotation_leaves_no_call_of_the_first():
    cells = query(NEW[:30])
    fitted().annotate(cells, calls=True)
    fitted().annotate(cells, above=GATE)
    assert {"CD3_call", "CD3_prob_above_200"} <= set(cells.obs)
    fitted(clr=True).annotate(cells)
    assert list(cells.obs.filter(like="CD3")) == ["CD3_prediction", "CD3_lower", "CD3_upper"]


def test_labelled_cells_are_matched_to_a_query_without_labels():
    model = fitted(calibrate_by="cell_type").recalibrate(NEW[:1000], match=query(NEW[1000:]))
    assert covered(model.transform(query(NEW[1000:])), TRUTH[1000:]).mean().between(0.86, 0.96).all()


@pytest.mark.slow
def test_a_protein_that_one_type_was_not_stained_for_could_be_anything_there(caplog):
    data = tissue(600, 0)
    data.obsm["protein_expression"] = data.obsm["protein_expression"].mask(data.obs["cell_type"] == "monocyte", axis=0)
    model = CellCQR(target="CD3", calibrate_by="cell_type", n_clusters=4).fit([data, tissue(5, 1, (1, 0, 0, 0, 0))])
    data.obsm["protein_expression"]["CD19"] = tissue(600, 0).obsm["protein_expression"]["CD19"]
    both = CellCQR(target=["CD3", "CD19"], calibrate_by="cell_type", n_clusters=4).fit(data)
    assert "Never measured in the reference: 'CD3 in monocyte'" in caplog.text
    for one in (model, both):
        out = one.transform(query(NEW[NEW.obs["cell_type"] == "monocyte"]), gates={"CD3": GATE})
        assert (out["CD3_call"] == "uncertain").mean() > 0.9
