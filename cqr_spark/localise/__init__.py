"""Calibration localisation, after ConformaDecompose (Yapicioglu et al., arXiv 2604.27149)."""
