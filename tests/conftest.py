from contextlib import ExitStack

import pytest

from tests.support.apache_kafka import SharedKafka


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "kafka" in item.fixturenames:
            item.add_marker("apache_kafka")


@pytest.fixture(scope="session")
def empty_kafka():
    """Gives the broker of this test process, without the topics and groups of earlier tests."""
    with ExitStack() as running:
        broker = None

        def empty():
            nonlocal broker
            if broker is None or not broker.clear():
                # A new broker is quicker than waiting for a killed member's session to end.
                running.close()
                broker = None
                broker = running.enter_context(SharedKafka())
            return broker

        yield empty


@pytest.fixture
def kafka(empty_kafka):
    """Apache Kafka with no topics or groups. Other tests use it later, so do not stop it."""
    return empty_kafka()
