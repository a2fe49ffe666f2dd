"""The choices for `quantile_model`. Each is the module or package named for its `kind`, and fits itself."""
