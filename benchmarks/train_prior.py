"""Train the network that every forecaster starts from, on made-up series, and write it into the package."""

import argparse
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from benchmarks.made_up_series import Maker
from cqr_spark.forecasting import features
from cqr_spark.forecasting.network import QuantileNetwork, pinball, train
from cqr_spark.runtime.blobs import pack

ORIGINS, STEPS, BLOCK = 6, 3, 2_000


def block(seed):
    maker, described, labels = Maker(seed), [], []
    rng = maker.rng
    for _ in range(BLOCK):
        y, season, long_season, horizon = maker.series()
        origins = np.repeat(np.unique(((len(y) - horizon) * rng.random(ORIGINS) ** 0.6).astype(int)), STEPS)
        last = np.ceil(horizon * rng.random(len(origins)) ** 1.5).astype(int)
        first = np.where(rng.random(len(last)) < 0.2, 1 + (rng.random(len(last)) < 0.1) * (last // 3), last)
        label = np.array([y[o + a : o + b + 1].mean() for o, a, b in zip(origins, first, last)])
        kept = ~np.isnan(label + y[origins])
        described.append(features.describe(y, np.column_stack([origins, first, last])[kept], season, long_season))
        labels.append(label[kept])
    x, anchor, scale = features.as_features(np.concatenate(described))
    floor = np.where(x[features.FEATURES.index("never_negative")] > 0, -anchor / scale, -np.inf)
    y = (np.concatenate(labels) - anchor) / scale
    return x.T.copy(), y, np.where(y < floor, -np.inf, floor)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--series", type=int, default=600_000)
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--layers", type=int, nargs="+", default=[160, 96, 64])
    parser.add_argument("--output", default="cqr_spark/forecasting/prior.arrow")
    args = parser.parse_args()
    held = block(0)
    with ProcessPoolExecutor() as pool:
        x, y, floor = map(np.concatenate, zip(*pool.map(block, range(1, 1 + args.series // BLOCK))))
    print(f"Training on {len(x):,} rows", flush=True)
    start = QuantileNetwork.untrained([x.shape[1], *args.layers], 0)
    net = train(start, (x, y, floor, np.ones(len(y))), args.steps, 0.002, 0, batch=1024, pull=0.02)
    curves = net.curves(held[0])
    print("Held-out loss", np.minimum(pinball(curves, *held[1:]), 100).mean())
    print("Share below each quantile", (held[1][:, None] < curves).mean(axis=0).round(3))
    with open(args.output, "wb") as file:
        file.write(pack(net))
