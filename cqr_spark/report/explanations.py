"""The parts of the report that explain widths: by feature, and by the calibration rows nearby."""

import numpy as np
import pandas as pd

from cqr_spark.engines.pandas.table import PandasTable
from cqr_spark.report import figures
from cqr_spark.report.page import Section, number
from cqr_spark.report.path_figure import explanation_panels
from cqr_spark.report.subjects import Evaluated
from cqr_spark.scoring.tasks import Task

_PREFIX = "cqr_spark "
_ROWS, _REASONS = 8, 3


def explanations(evaluation: Evaluated, which: dict) -> list[Section]:
    """`which` names a target and an alpha."""
    state = evaluation.model.state
    fields = ["lower", "upper", "local_lower", "local_upper", "reducible", "reducible_share", "understated"]
    fields += ["local_coverage", "significant", "local_cluster"]
    names = [state.scorer.name(name, *state.position(**which)) for name in fields]
    local = _results(evaluation, state.explain_task(False, **which), names).set_axis(fields, axis=1)
    by_feature = [_attribution(evaluation, which, local)] if state.background else []
    return [*by_feature, _localisation(evaluation, which, local.dropna())]


def _results(evaluation: Evaluated, task: Task, names: list[str]) -> pd.DataFrame:
    out = PandasTable(evaluation.sample, evaluation.model.state.time_zone).with_results(task, [], _PREFIX)
    return out[[_PREFIX + name for name in names]]


def _attribution(evaluation: Evaluated, which: dict, local: pd.DataFrame) -> Section:
    sample, task = evaluation.sample, evaluation.model.state.attribute_task(**which)
    found = _results(evaluation, task, task.names(task.shares[0], task.levels[0])).dropna()
    section = Section("Which features widen the intervals")
    if found.empty:
        return section
    base, parts = found.iloc[0, 0], found.iloc[:, 1:].set_axis([*task.shares[0].names[:-1], "(others)"], axis=1)
    widest = found.sum(axis=1).nlargest(_ROWS)

    def reasons(row: int) -> str:
        own = parts.loc[row].nlargest(_REASONS)
        own = own[own > max(0.05 * own.max(), 0)]
        return "; ".join(f"{_described(sample, row, name)}: +{number(part)}" for name, part in own.items())

    shown = {"width": widest, "why it is wide": [reasons(row) for row in widest.index]}
    section.items += [
        f"Each width is a base of {number(base)}, plus a part for each feature. A part says what the model does "
        "with that feature, and not what causes the noise.",
        (figures.width_parts(parts.add_prefix("width_from_")), "The features that move the width most."),
        "The widest rows of the sample, and what calibrating on their neighbours alone would take off or add.",
        pd.DataFrame(shown).join(local[["lower", "upper", "reducible", "understated", "local_coverage"]]),
    ]
    return section


def _described(sample: pd.DataFrame, row: int, name: str) -> str:
    if name not in sample or np.ndim(value := sample.at[row, name]):
        return name
    return f"{name} = {'(null)' if pd.isna(value) else number(value) if isinstance(value, float) else value}"


def _localisation(evaluation: Evaluated, which: dict, out: pd.DataFrame) -> Section:
    model, sample = evaluation.model, evaluation.sample
    t = model.state.position(**which)[0]
    section = Section("What calibration adds to the width")
    if out.empty:
        section.items.append("The sampled rows' groups are too small a part of the calibration table to be localised.")
        return section
    plain = [column.name for column in model.state.columns if column.kind != "array"]
    context = sample[list(dict.fromkeys([model.targets[t], *plain[:4]]))].rename(columns=lambda name: f"{name} ")
    section.items += [
        "Each row's interval is calibrated again on the calibration clusters nearest to it. Reducible width is what "
        "that removes; understated width is what it adds. This is a diagnostic, and carries no guarantee.",
        f"In the sample, {out['reducible_share'].mean():.1%} of a width is reducible on average (that is "
        f"{number(out['reducible'].mean())}), and {out['significant'].mean():.1%} of rows have a neighbourhood that is "
        "covered significantly more or less than the rest. Chance alone gives about 1%.",
        (explanation_panels(model, sample.loc[[out["reducible"].idxmax()]], **which), "The most reducible row."),
        "The calibration clusters. A cluster whose coverage is low needs a wider threshold than it gets.",
        model.state.cluster_profile(**which),
    ]
    for name, other in (("reducible", "understated"), ("understated", "reducible")):
        top = out[out[name] > 0].nlargest(8, name).drop(columns=[c for c in out if c.startswith(other)])
        section.items += [f"The most {name} rows.", context.loc[top.index].join(top)] if len(top) else []
    return section
