"""A fast evaluator of LightGBM's trees, whose results are LightGBM's bit for bit."""
