"""Which values of `segment_by` get a series of their own."""
