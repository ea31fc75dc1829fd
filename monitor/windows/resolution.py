"""How many bins the histograms of a window get. The more series there are, the fewer each has."""

FEW_SERIES = 40  # with more than these, panes are packed and small batches wait
MANY_SERIES = 256  # with more than these, memory counts for more than speed


def pane_bins(series: int) -> int:
    """Enough for an AUC within 0.0001 in a lone series, and within 0.001 in each of several."""
    if series <= 1:
        return 4096
    if series <= 16:
        return 1024
    return 512 if series <= MANY_SERIES else 256


def window_bins(series: int) -> int:
    """For a whole window, or most of one, before its metrics are read."""
    return 4 * pane_bins(series)


def shown_bins(series: int) -> int:
    """For a report, in which histograms only draw curves and measure drift."""
    if series <= MANY_SERIES:
        return max(pane_bins(series) // 2, 256)
    return 128 if series <= 2048 else 64
