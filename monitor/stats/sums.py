"""The row of figures that describes a set of events. Every metric is computed from one."""

# Confusion cells: sums of weights. The same four follow at SQUARE, as sums of squared weights.
TP, FP, FN, TN = range(4)
SQUARE = 4
COUNT = 8  # events, whatever their weights
START, END = 9, 10  # first and last event time
BINS = 11  # length of the histogram that belongs to this row

# These do not add up. They are read off the histogram when a row is about to be used.
AUC, AP = 12, 13
POSITIVE_SPREAD, NEGATIVE_SPREAD = 14, 15  # variance of each class's DeLong placements
KS = 16  # distance from the baseline's scores

WIDTH = 17

OUTCOMES = ("tp", "fp", "fn", "tn")
