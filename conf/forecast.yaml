# A week ahead for every series, at two levels.
model: models/sales

forecast:
  input: sales.parquet
  series_col: id
  time_col: ds
  target: y
  horizon: 7
  alpha: [0.2, 0.05]
  static: [shop]             # describes a whole series
  known: [promo]             # its future values are in rows that have no y yet
  holidays: US
  quantiles: [0.95]
  mean: true
  output: out/forecasts.parquet
  backtest: out/backtest     # metrics.json, and a report with fan charts
  windows: 1
