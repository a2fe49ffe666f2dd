import datetime
import gzip

import pandas as pd
import pytest

from cqr_spark import CQRError
from cqr_spark.cli.inputs import wanted_by
from cqr_spark.spark.exchange import collect
from cqr_spark.tables.reading import read_table
from cqr_spark.tables.settings import CsvSettings
from cqr_spark.tables.writing import write_table

CLEAN = "x,day,town,n\n1.5,2024-01-13,Köln,1\n,2024-02-01,NA,2\n-1200.25,2024-12-31,Aue,3\n"
EXPECTED = pd.DataFrame(
    {
        "x": [1.5, None, -1200.25],
        "day": [datetime.date(2024, 1, 13), datetime.date(2024, 2, 1), datetime.date(2024, 12, 31)],
        "town": ["Köln", "NA", "Aue"],
        "n": [1, 2, 3],
    }
)


def with_dates(*days):
    return CLEAN.replace("2024-01-13", days[0]).replace("2024-02-01", days[1]).replace("2024-12-31", days[2])


FORMS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
    "thousands": CLEAN.replace("-1200.25", '"-1,200.25"'),
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    **{word: CLEAN.replace("\n,", f"\n{word},") for word in ("NA", "NaN", "null", "?")},
    "empty rows": "\n" + CLEAN.replace(",2\n", ",2\n\n,,,\n  \n") + ",,,\n\n",
    "title": "Sales, by town\n\n" + CLEAN,
    "padded title": "Sales,,,\nMade,2024,,\n,,,\n" + CLEAN,
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "r write.csv": '"",' + "".join(f'"{i}",' * (i > 0) + line for i, line in enumerate(CLEAN.splitlines(True))),
    "r write.table": "".join(f'"r{i}",' * (i > 0) + line for i, line in enumerate(CLEAN.splitlines(True))),
    "spaces around names": CLEAN.replace("x,day", " x , day"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "day first": with_dates("13.01.2024", "01.02.2024", "31.12.2024"),
    "month first": with_dates("1/13/24", "2/1/24", "12/31/24"),
    "month names": with_dates('"Jan 13, 2024"', '"February 1, 2024"', '"Dec 31, 2024"'),
    "short month names": with_dates("13-Jan-2024", "1-Feb-2024", "31-Dec-2024"),
    "year first": with_dates("2024/01/13", "2024/2/1", "2024/12/31"),
}


def read(spark, folder, content, name="t.csv", **settings):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return collect(read_table(spark, str(folder / name), CsvSettings(**settings)))


@pytest.mark.parametrize("form", FORMS)
def test_each_form_reads_as_the_clean_file(spark, tmp_path, form):
    pd.testing.assert_frame_equal(read(spark, tmp_path, FORMS[form]).drop(columns="_row", errors="ignore"), EXPECTED)


def test_gzip_encodings_quotes_and_times(spark, tmp_path):
    pd.testing.assert_frame_equal(read(spark, tmp_path, gzip.compress(CLEAN.encode()), "t.CSV.gz"), EXPECTED)
    for encoding in ("cp1252", "utf-16"):
        pd.testing.assert_frame_equal(read(spark, tmp_path, CLEAN.encode(encoding), encoding=encoding), EXPECTED)
    assert read(spark, tmp_path, 'a,b\n1,"x, ""y""\nz"\n2,w\n')["b"].tolist() == ['x, "y"\nz', "w"]
    assert read(spark, tmp_path, "a;b\n1;x\0y\n2;w\n")["b"].tolist() == ["x\0y", "w"]
    times = read(spark, tmp_path, "a,b,c\n2024-01-13 00:30:01.25,1/13/2024 12:30 AM,2024-01-13T02:30:00+02:00\n").iloc[
        0
    ]
    assert times.tolist() == [pd.Timestamp(f"2024-01-13 00:30{end}") for end in (":01.25", "", "Z")]


MANY = "".join(f"{i},{i}.5\n" for i in range(30))


@pytest.mark.parametrize(
    ("content", "words", "mend"),
    [
        ("a,d\n1,01/02/2024\n2,03/04/2024\n", r"column 'd' has '01/02/2024'.*day_first", {"day_first": True}),
        ("a,b\n" + MANY + "7,oops\n", r"column 'b' should hold numbers, and has 'oops'", {"na_values": "oops"}),
        (
            "a,b\n" + MANY.replace(".5", " kg"),
            r"column 'b' holds numbers with units, such as '0 kg'",
            {"drop_units": "b"},
        ),
        ('a,b\n1,"1,234"\n2,"5,678"\n', r"column 'b' has '1,234'.*decimal", {"decimal": "."}),
        ('a,b\n"1,2",1.234\n3,2.500\n', r"column 'b' has '1.234'.*decimal", {"decimal": ","}),
        ("a,d\n1,24-01-15\n2,24-01-16\n", r"column 'd' has '24-01-15'.*year", {"day_first": True}),
        ("a,b\n" + MANY + "1,-200.0\n" * 6, r"column 'b' often has -200.*na_values", {"na_values": "NA"}),
        (MANY, r"no header.*'0'", {"header": False}),
        ("a,b\n" + MANY + "1,2,3\n", r"3 values where there are 2 columns.*'1,2,3'", None),
        ("a,b,c\n1,2,3\n4,5\n6,7,8\n", r"2 values where there are 3 columns.*'4,5'", None),
        ("Cd4,CD4\n1,2\n", r"'Cd4' and 'CD4'", None),
        (CLEAN.encode("cp1252"), r"not utf-8 in column 'town', such as b'K\\xf6ln'.*encoding", {"encoding": "cp1252"}),
        (CLEAN.encode("utf-16"), r"not utf-8.*encoding", {"encoding": "utf-16"}),
        ('a,b\n1,"open\n' + MANY, r"quote", None),
        ("", "is empty", None),
    ],
)
def test_doubt_names_the_file_the_column_and_the_setting(spark, tmp_path, content, words, mend):
    with pytest.raises(CQRError, match=r"t\.csv.*" + words):
        read(spark, tmp_path, content)
    if mend:
        assert isinstance(
            read(spark, tmp_path, content, **mend).iloc[0, -1], float | datetime.date | int | type(EXPECTED["n"][0])
        )


def test_columns_that_pass_through_come_back_as_they_were(spark, tmp_path):
    text = "zip,country,id,cost,d,mixed\n007,NA,12345678901234567890123,1.50,01/02/2024,1\n"
    text += "010,DE,9007199254740993,NA,03/04/2024,x\n"
    (tmp_path / "in.csv").write_text(text)
    frame = read_table(spark, str(tmp_path / "in.csv"), wanted=wanted_by({"number": ["cost"]}), as_written=True)
    assert collect(frame).iloc[0, :5].tolist() == ["007", "NA", "12345678901234567890123", 1.5, "01/02/2024"]
    assert write_table(frame, str(tmp_path / "out.csv"), [], False) == 2
    assert (tmp_path / "out.csv").read_text() == text


@pytest.mark.parametrize("scheme", ["", "file://"])
def test_a_folder_is_read_in_sparks_tasks_by_column_name(spark, tmp_path, monkeypatch, scheme):
    monkeypatch.setattr("cqr_spark.tables.csv_table._DRIVER_BYTES", 0)
    for year, text in ((2023, "a,b\n1,2\n"), (2024, "Title\nB,a\n4.5,3\n")):
        (tmp_path / f"in.csv/year={year}").mkdir(parents=True)
        (tmp_path / f"in.csv/year={year}/part.csv").write_text(text)
    frame = read_table(spark, f"{scheme}{tmp_path}/in.csv")
    assert sorted(map(tuple, frame.collect())) == [(1, 2.0, 2023), (3, 4.5, 2024)] and not frame.isLocal()


def test_ids_that_are_equal_as_numbers_stay_apart(spark, tmp_path):
    (tmp_path / "t.csv").write_text("id,y\n1.1,1\n1.10,2\n")
    frame = read_table(spark, str(tmp_path / "t.csv"), wanted=wanted_by({"text": ["id"]}))
    assert collect(frame)["id"].tolist() == ["1.1", "1.10"]


def test_a_code_for_missing_is_matched_as_a_number(spark, tmp_path):
    found = read(spark, tmp_path, "a;b\n-200;1\n-200,0;2\n-200,5;3\n", na_values="-200")
    assert found["a"].isna().tolist() == [True, True, False]
