# cqr-spark fit --config conf/table.yaml, then predict, attribute, explain and evaluate with the same file.
# Settings at the top go to every job that has them; those under a job's name, to that job alone. Flags win over both.
model: models/price
target: price

fit:
  input: houses.parquet
  alpha: 0.1            # the share of rows that may be missed: 90% intervals
  exclude: [age]        # every other column becomes a feature
  calibrate_by: town    # the coverage holds in each town, not only overall
  floor: 0              # no bound is negative

predict:
  input: new_houses.parquet
  output: out/intervals.parquet
  partition_by: town
  quantiles: [0.5]      # adds p50
  mean: true            # adds mean, which adds up over rows

attribute:
  input: new_houses.parquet
  output: out/reasons.parquet

explain:
  input: new_houses.parquet
  output: out/explained.parquet

evaluate:
  input: new_houses.parquet
  output: out/evaluation
  by: [area]            # a column of many numbers is cut into deciles
  min_coverage: 0.85    # the job fails below this, so a workflow can stop on it
