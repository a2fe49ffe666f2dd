"""Reading trees from LightGBM's text format, which holds every threshold and leaf value exactly."""

from dataclasses import dataclass

import numpy as np

_PLAIN = {"regression", "regression_l1", "huber", "fair", "quantile", "mape", "custom"}
_EXPONENTIAL = {"poisson", "gamma", "tweedie"}


@dataclass
class Trees:
    """One booster. Node and leaf arrays run over all its trees in order; a negative child `c` is leaf `~c`."""

    exponential: bool
    leaf_counts: np.ndarray
    leaf_value: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray
    decision: np.ndarray
    left: np.ndarray
    right: np.ndarray
    category_bits: list[np.ndarray]
    """For each categorical node in order, whether each category goes left."""


def parse_trees(text: bytes) -> Trees | None:
    """The trees of a regression booster, or None where only LightGBM itself can evaluate them."""
    head, *blocks = text.decode().partition("\nend of trees")[0].split("\nTree=")
    header, trees = _fields(head), [_fields(block) for block in blocks]
    objective = header.get("objective", "custom").split()
    if (
        objective[0] not in _PLAIN | _EXPONENTIAL
        or "sqrt" in objective
        or "average_output" in header
        or any(tree.get("is_linear") == "1" for tree in trees)
    ):
        return None

    def joined(key: str, dtype: type) -> np.ndarray:
        return np.array(" ".join(tree[key] for tree in trees).split(), dtype=dtype)

    return Trees(
        exponential=objective[0] in _EXPONENTIAL,
        leaf_counts=joined("num_leaves", np.int64),
        leaf_value=joined("leaf_value", np.float64),
        feature=joined("split_feature", np.int64),
        threshold=joined("threshold", np.float64),
        decision=joined("decision_type", np.int64),
        left=joined("left_child", np.int64),
        right=joined("right_child", np.int64),
        category_bits=[bits for tree in trees if tree["num_cat"] != "0" for bits in _category_bits(tree)],
    )


def _fields(block: str) -> dict[str, str]:
    return dict(line.partition("=")[::2] for line in block.splitlines())


def _category_bits(tree: dict[str, str]) -> list[np.ndarray]:
    words = np.array(tree["cat_threshold"].split(), dtype="<u4")
    bits = np.unpackbits(words.view(np.uint8), bitorder="little").astype(bool)
    ends = [32 * int(end) for end in tree["cat_boundaries"].split()]
    nodes = zip(tree["threshold"].split(), tree["decision_type"].split())
    return [bits[ends[int(at)] : ends[int(at) + 1]] for at, decision in nodes if int(decision) & 1]
