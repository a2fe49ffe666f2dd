import csv
import datetime
import gzip

import pandas as pd
import pytest

from cqr_spark import CQRError
from cqr_spark.cli.inputs import wanted_by
from cqr_spark.engines.spark.exchange import collect
from cqr_spark.engines.spark.frames import as_spark
from cqr_spark.tables.file_tasks import in_spans
from cqr_spark.tables.locations import list_table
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
ROOMS = "3,bright\n" * 300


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
        ("a,b\n" + ROOMS + '1,"Rose Cottage\n' + ROOMS + '2,"airy"\n' + ROOMS, r"quote that is not closed", None),
        (
            "b,a\n" + '"Rose,1\n' + "x,2\n" * 5 + 'a 12",3\n' + "x,2\n" * 9,
            r"quote that joins what look like 7 rows",
            {"multiline": True},
        ),
        ('a,b,c\n"Rose, Kent,x,1\n' + " \ny,x,2\ny,x,3\n" * 9 + 'pipe 5",x,3\n', r"quote that joins", None),
        ("a,b,c\n" + "y,x,2\n" * 9 + 'y,",2\n' * 2, r"quote that joins what look like 2 rows", None),
        (
            "t,b\n" + "".join(f"r{i},{i}.5\n" for i in range(30)) + "Overall,450\n",
            r"row marked 'Overall'",
            {"drop_total": True},
        ),
        ("t,b\n" + "".join(f"r{i},{i}.5\n" for i in range(30)) + ",450\n", r"row marked ''", {"drop_total": True}),
        ("t,b\nx,1\nTotal sales 2024,7\n", r"row marked 'Total sales 2024'", {"drop_total": True}),
        ("a,b\n" + "1,<0.5\n1,<0.5\n1,0.7\n" * 9, r"should hold numbers, and has '<0.5'", None),
        ("a,b\n" + MANY + "Total,450\n", r"row marked 'Total'.*drop_total", {"drop_total": True}),
        ("t,b\n" + "x,1\n" * 9 + "GRAND TOTAL:,9\nSource: ours,\n", r"'GRAND TOTAL:'", {"drop_total": False}),
        (
            "a,b\n" + "".join(f"1,{i}\n" for i in range(100, 200)) + "1,099\n",
            "'099', which could be a code",
            {"drop_units": "b"},
        ),
        ("a,b\n" + MANY.replace(",", ",-$"), r"numbers with units, such as '-\$0.5'", {"drop_units": "b"}),
        ("a,b\n" + MANY + "1,<0.5\n" * 70, r"should hold numbers, and has '<0.5'", {"na_values": "<0.5"}),
        ("a,b\n" + MANY + "1,not found\n" * 70, r"should hold numbers, and has 'not found'", None),
        ("a,b\n" + "1,4\n" * 9 + "1,-\n" * 70, r"should hold numbers, and has '-'", {"na_values": "-"}),
        ("a,b\n" + "".join(f"1,({i}.50)\n" for i in range(30)), r"should hold numbers, and has '\(0.50\)'", None),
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
    monkeypatch.setattr("cqr_spark.tables.file_tasks._DRIVER_BYTES", 0)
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


def test_a_rare_leading_zero_is_a_number_and_codes_stay_text(spark, tmp_path):
    rows = "".join(f"{i},{i * 13:05}\n" for i in range(600))
    found = read(spark, tmp_path, "n,zip\n05,02134\n" + rows)
    assert found["n"].tolist() == [5, *range(600)] and found["zip"][0] == "02134"


def test_a_total_is_left_out_when_asked_and_a_category_of_that_name_stays(spark, tmp_path):
    assert read(spark, tmp_path, "a,b\n" + MANY + "Total,450\n", drop_total=True)["a"].tolist() == [*range(30)]
    assert len(read(spark, tmp_path, "a,b\nGood,1\nPoor,2\nAverage,3\nGood,1\n", drop_total=True)) == 4
    assert len(read(spark, tmp_path, "brand,b\n" + "Aral,1\nTotal,2\n" * 5)) == 10


@pytest.mark.parametrize(
    "values",
    [
        ["$900K", "$1.1M"],
        ["500 g", "1.1 kg"],
        ["950", "1.2K"],
        ["3 mW", "2 MW"],
        ["$5", "€5"],
        ["1 Mb", "2 MB"],
        ["$5", "Free"],
    ],
)
def test_a_column_of_two_units_is_refused(spark, tmp_path, values):
    with pytest.raises(CQRError, match="whose unit is not that of other values"):
        read(spark, tmp_path, "a,b\n" + "".join(f"1,{value}\n" for value in values), drop_units="b")


def test_one_unit_may_be_spelt_in_several_ways(spark, tmp_path):
    text = "a,b\n-$100.50,1 year\n$-3,2 Years\n7 $,3\n"
    assert read(spark, tmp_path, text, drop_units=["a", "b"]).to_numpy().tolist() == [[-100.5, 1], [-3, 2], [7, 3]]


DAY = datetime.date(2024, 2, 1)


@pytest.mark.parametrize(
    ("first", "told", "later", "expected"),
    [
        ("a;b\n1;2\n", {"decimal": ","}, "a;b\n1;2.500\n", 2500),
        ("a;b\n1;2,5\n", {}, "a;b\n1;2.500\n", 2500),
        ("a;b\n1;2,5\n", {}, "b\n2,5\n3,5\n", 2.5),
        ("a;b\n1;2,5\n", {}, "a,b\n1.5,2.500\n", 2.5),
        ("a;b\n1;2,5\n", {}, "a,b\n1,2.500\n", "decimal or for thousands"),
        ("a;b\n1;2,5\n", {}, "a;b\n1.5;2.500\n", "decimal or for thousands"),
        ("a,b\n1,2.5\n", {}, "a;b\n1;2,500\n", "decimal or for thousands"),
        ("a,b\n1,13/02/2024\n", {}, "a,b\n1,01/02/2024\n", DAY),
        ("a,b\n1,02/13/2024\n", {}, "a,b\n1,02/01/2024\n", DAY),
        ("a,b\n1,01/02/2024\n", {"day_first": True}, "a,b\n1,01/02/2024\n", DAY),
        ("a,b\n1,Köln\n".encode("cp1252"), {"encoding": "cp1252"}, "a,b\n1,Köln\n".encode("cp1252"), "Köln"),
        ("a,b\n1,Köln\n".encode("cp1252"), {"encoding": "cp1252"}, "a,b\n1,Köln\n", "Köln"),
        ("1,2\n3,4\n", {"header": False}, "5,6\n7,8\n", 6),
        ("x,y\na,b\n1,2\n", {"skip_rows": 1}, "x,y\na,b\n3,4\n", 4),
        ("x,y\na,b\n1,2\n", {"skip_rows": 1}, "a,b\n3,4\n5,6\n", 4),
        ("x\n1,2\n3,4\n", {"header": False, "skip_rows": 1}, "5,6\n7,8\n9,9\n", "seems to have no header"),
        ("a,b\n" + MANY + "Sum,450\n", {"drop_total": True}, "b,a\n" + MANY + "435,Sum\n", 0.5),
        ("a,b\n" + MANY + "Sum,450\n", {"drop_total": True}, "a,b\nAral,1\nTotal,2\n", "row marked 'Total'"),
        ("a,b\n1,2 kg\n", {"drop_units": "b"}, "a,b\n1,500 g\n", "whose unit is not"),
    ],
)
def test_what_one_file_settled_holds_for_the_next_unless_that_shows_otherwise(
    spark, tmp_path, first, told, later, expected
):
    memory = {}

    def last_column(content, **settings):
        (tmp_path / "t.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        return collect(read_table(spark, str(tmp_path / "t.csv"), CsvSettings(**settings), memory=memory)).iloc[0, -1]

    last_column(first, **told)
    if isinstance(expected, str) and " " in expected:
        with pytest.raises(CQRError, match=expected):
            last_column(later)
    else:
        assert last_column(later) == expected


def test_output_keeps_microseconds_and_marks_formulas_as_text(spark, tmp_path, caplog):
    runs = ["=1+1", "+1+1", "-2*3", "@SUM(A1)", " =A1", "-cmd|' /C calc'!A0", "-A1", "+SUM(1)"]
    plain = ["-", "--", "+49 30 1234-56", "+1 (555) 123-4567", "-5", "-1.5e-3", "-$100.50", "-3 °C", "a=b", "-inf", "="]
    time = datetime.datetime(2024, 1, 2, 3, 4, 5, 678901)
    frame = as_spark(pd.DataFrame({"=t": runs + plain, "when": time, "zoned": time.replace(tzinfo=datetime.UTC)}))
    write_table(frame, str(tmp_path / "out.csv"), [], False)
    header, *rows = csv.reader((tmp_path / "out.csv").read_text().splitlines())
    assert header[0] == "'=t" and [row[0] for row in rows] == [f"'{value}" for value in runs] + plain
    assert [pd.Timestamp(value) for value in rows[0][1:]] == [time, time.replace(tzinfo=datetime.UTC)]
    assert "before 8 values" in caplog.text


@pytest.mark.parametrize("note", ["plain", '"one, two"', '"line\n1,2.5,like a row"', '"ends\n"'])
def test_a_large_file_is_cut_only_where_no_row_is_harmed(spark, tmp_path, monkeypatch, note):
    monkeypatch.setattr("cqr_spark.tables.file_tasks._SPAN_BYTES", 400)
    lines = [f"{i},{i / 4},{note if i > 40 else 'Total' if i % 3 else 'x'}\r\n" for i in range(150)]
    (tmp_path / "a.csv").write_text("Title\n\nn,x,note\n" + "".join(lines), newline="")
    assert len(in_spans(list_table(str(tmp_path)))) > 4
    found = collect(read_table(spark, str(tmp_path), CsvSettings(multiline="row" in note)))
    pd.testing.assert_frame_equal(found, pd.read_csv(tmp_path / "a.csv", skiprows=2))


def test_a_fault_in_one_span_is_named(spark, tmp_path, monkeypatch):
    monkeypatch.setattr("cqr_spark.tables.file_tasks._SPAN_BYTES", 200)
    (tmp_path / "a.csv").write_text("n,x\n" + "".join(f"{i},1.5{',9' * (i == 70)}\n" for i in range(150)))
    with pytest.raises(CQRError, match=r"a row of 3 values where there are 2 columns: '70,1\.5,9'"):
        read_table(spark, str(tmp_path))
