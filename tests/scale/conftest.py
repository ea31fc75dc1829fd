import pytest

from tests.support.brokers import full_broker


@pytest.fixture
def broker():
    with full_broker() as running:
        yield running
