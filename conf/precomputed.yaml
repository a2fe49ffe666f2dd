# Calibrate the quantiles of a model that you already have. Nothing is trained, and every row calibrates.
model: models/calibrated
target: y

fit:
  input: predictions.parquet
  quantile_model: {kind: precomputed, lower: p05, upper: p95}
  conformity_score: cqr_scaled    # move each edge by a share of the band's width
  tails: asymmetric               # at most 5% missed on each side
