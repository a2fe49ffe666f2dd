"""The report of `monitor`."""

from cqr_spark.errors import listing
from cqr_spark.report.figures import drift_over_time
from cqr_spark.report.page import Section, Verdict, render
from cqr_spark.report.subjects import Monitored

_LEGEND = "Dashes show what is expected, and red an alarm. Chance alone shifts the clusters somewhat in a small window."


def drift_page(drift: Monitored) -> str:
    sentences = [repr(drift)]
    if drift.drifted:
        sentences.append(
            "The guarantee does not hold for these rows. Recalibrate on recent labelled rows, or fit again."
        )
    if not drift.labelled:
        sentences.append("Without labels, a change in the noise alone cannot be seen.")
    checks = (
        "coverage: the share of labelled rows inside their interval. cluster shift: the share of rows that would have "
        "to move for the calibration clusters to be filled as before. far rows: those far from every cluster. unseen "
        f"groups: those in a group that calibration never saw. features: the largest share of rows that have "
        "moved in one feature. Where nothing has drifted, at most "
        f"{drift.false_alarm:.0%} of runs raise any alarm."
    )
    sections = [Section("Over time", [checks, (drift_over_time(drift), _LEGEND)])]
    if len(drift.moved):
        sections.append(Section("Features that moved", [drift.moved[["window", "finding"]]]))
    if drift.drifted:
        sections.append(Section("Alarms", [drift.alarms.sort_values("p_value", kind="stable")]))
    return render(f"Drift of {listing(drift.model.targets, 3)}", Verdict(not drift.drifted, sentences), sections)
