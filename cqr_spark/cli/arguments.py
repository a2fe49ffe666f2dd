"""From a command line and a YAML file to one job's settings."""

import argparse
from pathlib import Path
from typing import Any, NoReturn, get_args, get_origin

import yaml
from pydantic.fields import FieldInfo

from cqr_spark.checks.signatures import declared, meaning_of
from cqr_spark.cli.options import JOBS, Job
from cqr_spark.errors import CQRError, suggestion
from cqr_spark.singlecell.settings import CallSettings, CellSettings
from cqr_spark.tables.settings import CsvSettings

_COMMON = [
    *["series_col", "alpha", "exclude", "categorical", "calibrate_by", "split_by", "time_col", "known"],
    *["quantiles", "above", "mean", "by", "min_coverage", "overwrite"],
]
_SPECIAL = {
    "for CSV input": list(CsvSettings.model_fields),
    "for single-cell input": [*CellSettings.model_fields, *CallSettings.model_fields],
    "for what `explain` and `monitor` do later": [
        "n_clusters",
        "min_neighbours",
        "steps",
        "lambda_x",
        "lambda_mu",
        "lambda_sigma",
    ],
    "for every job": list(Job.model_fields),
}
_METAVARS = {
    **dict.fromkeys(["input", "calibration", "future", "forecasts", "match"], "TABLE"),
    **dict.fromkeys(["model", "output", "promote_to", "backtest"], "PATH"),
    **dict.fromkeys(["target", "features", "exclude", "categorical", "calibrate_by", "split_by", "by"], "COLUMN"),
    **dict.fromkeys(["time_col", "series_col", "weight_col", "partition_by", "known", "static", "totals"], "COLUMN"),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise CQRError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")


def parse(argv: list[str]) -> Job:
    """Flags win over the file."""
    parser = _Parser(prog="cqr-spark", description="Conformal prediction intervals on Spark.")
    commands = parser.add_subparsers(dest="job", required=True, metavar="JOB")
    for name, job in JOBS.items():
        command = commands.add_parser(
            name, help=job.__doc__, description=job.__doc__, add_help=False, allow_abbrev=False
        )
        if argv[:1] == [name]:
            _add_flags(command, job)
    parsed, unknown = parser.parse_known_args(argv or ["--help"])
    given = vars(parsed)
    name, config = given.pop("job"), given.pop("config")
    fields = JOBS[name].model_fields
    if unknown:
        raise CQRError(f"{name} has no flag {unknown[0]}. {suggestion(unknown[0], map(flag, ['config', *fields]))}")
    flags = {setting: _value(setting, value, fields[setting]) for setting, value in given.items()}
    return JOBS[name](**(_read_config(config, name) if config else {}) | flags)


def _add_flags(command: argparse.ArgumentParser, job: type[Job]) -> None:
    """Put the few flags that most people need first, and the others under headings."""
    fields = declared(job)
    required = [setting for setting, field in fields.items() if field.is_required()]
    required.sort(key=lambda setting: (setting != "input", setting in ("model", "output")))
    command.usage = " ".join(["%(prog)s", *(f"{flag(one)} {_METAVARS.get(one, 'X')}" for one in required), "[flags]"])
    if job is JOBS["fit"]:
        command.description = f"{job.__doc__} For example: cqr-spark fit --input houses.csv --target price --model m"
    sections = {"flags that most people need": [*required, *_COMMON]}
    sections["more flags"] = [one for one in fields if not any(one in names for names in _SPECIAL.values())]
    for title, settings in (sections | _SPECIAL).items():
        group = command.add_argument_group(title)
        for setting in settings:
            if field := fields.pop(setting, None):
                group.add_argument(flag(setting), default=argparse.SUPPRESS, help=_help(field), **_form(setting, field))
    group.add_argument("--config", metavar="FILE", help="A YAML file of settings. Flags win over it.")
    group.add_argument("-h", "--help", action="help", help="Show this help.")


def flag(setting: str) -> str:
    return "--" + setting.replace("_", "-")


def _kinds(field: FieldInfo) -> set[Any]:
    """The plain types that a setting may take."""

    def within(kind: Any) -> set[Any]:
        origin = get_origin(kind)
        return {origin or kind} if origin in (None, list, dict) else set().union(*map(within, get_args(kind)))

    return within(field.annotation)


def _form(setting: str, field: FieldInfo) -> dict[str, Any]:
    if bool in _kinds(field):
        return {"action": argparse.BooleanOptionalAction}
    many = list in _kinds(field) or _kinds(field) == {dict}
    return {
        "metavar": _METAVARS.get(setting, "N" if _kinds(field) <= {int, float, type(None)} else "X"),
        "nargs": "+" if many else None,
    }


def _help(field: FieldInfo) -> str:
    shown = not field.is_required() and field.default_factory is None and field.default not in (None, False, [], {}, "")
    note = " Required." if field.is_required() else f" Default: {field.default}." if shown else ""
    return f"{meaning_of(field)}{note}".replace("%", "%%")


def _value(setting: str, value: Any, field: FieldInfo) -> Any:
    kinds = _kinds(field)
    if kinds == {dict}:
        if not all("=" in pair for pair in value):
            raise CQRError(f"{flag(setting)} takes key=value pairs, and got {' '.join(value)!r}.")
        return dict(pair.split("=", 1) for pair in value)
    if isinstance(value, list):
        return value[0] if len(value) == 1 else value
    if isinstance(value, str) and value.startswith("{") and str not in kinds:
        return _load_yaml(value, flag(setting))
    return int(value) if {int, str} <= kinds and value.isdecimal() else value


def _read_config(path: str, job: str) -> dict[str, Any]:
    """Settings at the top go to every job that has them. Those under a job's name go to that job alone."""
    if not Path(path).is_file():
        raise CQRError(f"There is no config file {path!r}.")
    config = _load_yaml(Path(path).read_bytes(), path) or {}
    if not isinstance(config, dict) or not isinstance(config.get(job) or {}, dict):
        raise CQRError(f"{path} must hold `setting: value` lines, at the top or under a job's name.")
    known = [*JOBS, *(setting for one in JOBS.values() for setting in one.model_fields)]
    for key in config:
        if key not in known:
            raise CQRError(f"In {path}, there is no setting {key!r}. {suggestion(str(key), known)}")
    shared = {key: value for key, value in config.items() if key in JOBS[job].model_fields}
    if job in ("explain", "attribute"):  # A model's list of targets or levels does not choose one to explain.
        shared = {
            key: value for key, value in shared.items() if key not in ("target", "alpha") or not isinstance(value, list)
        }
    return shared | {str(key): value for key, value in (config.get(job) or {}).items()}


def _load_yaml(text: str | bytes, source: str) -> Any:
    try:
        return yaml.safe_load(text)
    except yaml.YAMLError as error:
        raise CQRError(f"{source} is not valid YAML: {' '.join(str(error).split())}") from None
