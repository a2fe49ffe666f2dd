"""Splitting, training, calibrating, evaluating and monitoring, each written once against `engines.protocol.Table`."""
