"""What each member of the default model's blend earns: the interval score without it, and its share of the time."""

import time
from collections import Counter
from contextlib import ExitStack
from unittest.mock import patch

import numpy as np
import pandas as pd

from benchmarks.public_tables import ELEVEN, interval_score, load, shares_of, split
from benchmarks.timing import data_and_seeds, show
from cqr_spark import CQR
from cqr_spark.quantile_models.location_scale import recipe, training

BLENDED = ["robust trees", "random trees", "network", "ridge"]
PLACES = dict(zip(BLENDED, [0, 1, -2, -1]))


def without(member):
    """The member is still trained, and then given no weight."""
    blend, deep = training._blend, recipe.deep_member

    def blend_without(guesses, *rest):
        if member == "random trees" and len(guesses) < len(BLENDED):
            return blend(guesses, *rest)
        place = PLACES[member] % len(guesses)
        return np.insert(blend(np.delete(guesses, place, axis=0), *rest), place, 0)

    def useless(*given):
        return deep(*given)._replace(params={"num_iterations": 1, "learning_rate": 1e-9})

    return (
        patch.object(training, "_blend", blend_without)
        if member in PLACES
        else patch.object(recipe, "deep_member", useless)
    )


def timed(spent):
    """Add up each thread's own processor time in each member."""

    def wrap(owner, name, label):
        function = getattr(owner, name)

        def measured(*given, **named):
            start, found = time.thread_time(), function(*given, **named)
            spent[label(found, *given, **named)] += time.thread_time() - start
            return found

        return patch.object(owner, name, measured)

    def kind(found, centre, trainer, member, *_, **__):
        return {"huber": "robust trees", "l2": "random trees"}.get(member.params.get("objective"), "deep trees")

    stack = ExitStack()
    for name in ("_trained", "refitted"):
        stack.enter_context(wrap(training._Centre, name, kind))
    for name, label in (("train_network", "network"), ("learn_linear", "ridge"), ("_noise", "scale and edges")):
        stack.enter_context(wrap(training, name, lambda *_, label=label, **__: label))
    return stack


def score(parts):
    out = CQR(target="y").fit(parts[0], calibration=parts[1]).transform(parts[2])
    return interval_score(out["y"], out["lower"], out["upper"]).mean()


if __name__ == "__main__":
    args, runs, spent = data_and_seeds(__doc__), [], Counter()
    for name in ELEVEN:
        for seed in range(args.seeds):
            parts = split(load(args.data, name), seed)
            with timed(spent):
                runs.append({"table": name, "without": "nothing", "score": score(parts)})
            for member in [*BLENDED, "deep trees"]:
                with without(member):
                    runs.append({"table": name, "without": member, "score": score(parts)})
    show(shares_of(pd.DataFrame(runs).groupby(["table", "without"])["score"].mean().unstack(), "nothing"))
    show({"part": part, "share of training": own / spent.total()} for part, own in spent.most_common())
