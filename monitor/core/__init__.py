"""One model's monitor, put together from windows, segments and alerts. It does no I/O."""
