import pytest

from tests.support.brokers import Mock


@pytest.fixture
def broker():
    with Mock() as broker:
        broker.create_topic("scored", 3)
        broker.create_topic("labels", 5)
        yield broker
