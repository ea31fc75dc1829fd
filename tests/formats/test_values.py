import numpy as np

from monitor.decode.formats.routes import shortest_floats


def test_32_bit_floats_become_what_numpy_prints():
    rng = np.random.default_rng(7)
    anything = rng.integers(0, 2**32, 50_000, np.uint32).view(np.float32)
    edges = np.array([0, np.inf, *10.0 ** np.arange(-45, 39)], np.float32)
    floats = np.concatenate([anything[~np.isnan(anything)], rng.random(50_000, np.float32), edges])
    assert shortest_floats([None, *floats.tolist()]) == [None, *(float(str(x)) for x in floats)]
    assert np.isnan(shortest_floats([float("nan")])[0])
