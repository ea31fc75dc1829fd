"""From record values and data files to columns of events."""
