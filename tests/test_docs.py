"""The examples of each page run in order, in a folder that has the files they name."""

import re
import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest

from cqr_spark.cli.api_reference import api_reference
from cqr_spark.cli.arguments import flag, parse
from cqr_spark.cli.main import main
from cqr_spark.cli.options import Fit
from cqr_spark.cli.reference import reference
from tests.tables_for_tests import cells, given_bands, houses, sales, written

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = {page.name: re.findall(r"```(python|sh)\n(.*?)```", page.read_text(), re.DOTALL) for page in PAGES}


@pytest.mark.filterwarnings("ignore:Variable names are not unique")
@pytest.mark.parametrize(
    "page",
    [
        pytest.param(name, marks=[] if name == "README.md" else [pytest.mark.slow])
        for name, found in EXAMPLES.items()
        if found and name != "deployment.md"
    ],
)
def test_examples_run(spark, tmp_path, monkeypatch, page):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "conf", "conf")
    for seed, (table, file) in enumerate([("houses", "pbmc"), ("new_houses", "new")]):
        houses(900, seed).eval("price = price + 30").to_parquet(f"{table}.parquet")
        written(cells(500, seed), f"{file}.h5ad")
    given_bands(300).rename(columns={"lo": "p05", "hi": "p95"}).to_parquet("predictions.parquet")
    census = {"area": "median_income", "age": "total_bedrooms", "town": "ocean_proximity", "rooms": "longitude"}
    houses(900).rename(columns=census | {"price": "median_house_value"}).to_csv("housing.csv", index=False)
    history = sales(8, 50)
    history.assign(y=history["y"].where(history["ds"] < pd.Timestamp("2024-02-13"))).to_parquet(
        "sales.parquet", coerce_timestamps="us"
    )
    months = pd.date_range("2004-01-01", periods=50, freq="MS").date
    items = history.assign(Month=[*months] * 8, Concession=history["shop"], Type="all", ATC1="A", ATC2=history["id"])
    items.rename(columns={"y": "Scripts"}).drop(columns="ds").to_parquet("pbs.parquet")

    names, ran = {"spark": spark}, 0
    for language, code in EXAMPLES[page]:
        if language == "python":
            # The JVM keeps the folder that it started in.
            exec(re.sub(r'(read\.parquet|pipeline\.save)\("', rf'\1("{tmp_path}/', code), names)
        # Lines that start with make, pip or spark-submit are run by the deployment tests.
        lines = re.findall(r"^cqr-spark (.*)", code, re.MULTILINE)
        for line in lines:
            main(shlex.split(line, comments=True))
        ran += len(lines) + (language == "python")
    assert ran


@pytest.mark.parametrize("config", sorted(ROOT.glob("conf/*.yaml")), ids=lambda path: path.name)
def test_every_section_of_a_config_is_a_valid_job(config):
    jobs = re.findall(r"^(\w+):$", config.read_text(), re.MULTILINE)
    assert jobs and all(parse([job, "--config", str(config)]).input for job in jobs)


def test_the_settings_page_is_what_the_code_declares():
    assert (ROOT / "docs/settings.md").read_text() == reference() + "\n", "Run `make docs`."


def test_the_api_page_is_what_the_docstrings_say():
    assert (ROOT / "docs/api.md").read_text() == api_reference() + "\n", "Run `make docs`."


def test_the_help_of_fit_starts_with_a_few_flags_and_has_them_all(capsys):
    with pytest.raises(SystemExit):
        parse(["fit", "--help"])
    first, rest = capsys.readouterr().out.split("more flags")
    flags = re.findall(r"^  (--[\w-]+)", first, re.MULTILINE)
    assert flags[:4] == ["--input", "--target", "--model", "--alpha"] and len(flags) <= 10
    assert {*flags, *re.findall(r"--[\w-]+", rest)} >= set(map(flag, Fit.model_fields))


def test_links_lead_somewhere():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)", page.read_text()):
            found = page.parent / (target or page.name)
            assert found.exists(), f"{page.name} links to {target}"
            headings = re.findall(r"^#+ (.*)", found.read_text(), re.MULTILINE) if anchor else [""]
            anchors = [re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings]
            assert anchor in anchors, f"{page.name} links to {target}#{anchor}"
