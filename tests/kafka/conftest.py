import logging

import pytest

from monitor.kafka import broker_fetcher, offset_commits, reader
from tests.support.brokers import Mock
from tests.support.scripted_broker import Scripted


@pytest.fixture(autouse=True)
def quick_pace(monkeypatch):
    """The same steps, with less waiting between them."""
    monkeypatch.setattr(reader, "REFRESH_EVERY", 0.05)
    monkeypatch.setattr(broker_fetcher, "LIVE_PACE", 0.01)
    monkeypatch.setattr(broker_fetcher, "IDLE_PACE", 0.02)
    monkeypatch.setattr(offset_commits, "_RETRY_AFTER", (0.02,))


@pytest.fixture
def said(caplog):
    caplog.set_level(logging.INFO)
    return lambda words: sum(words in record.getMessage() for record in caplog.records)


@pytest.fixture
def mock():
    with Mock() as broker:
        yield broker


@pytest.fixture
def scripted():
    with Scripted() as broker:
        yield broker
