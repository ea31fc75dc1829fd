"""Sums, histograms and the metrics that are read from them."""
