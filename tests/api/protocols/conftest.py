import pytest

from tests.api.protocols.shop import NUMERIC, upload_shop


@pytest.fixture(scope="session")
def shop(server):
    return upload_shop(server)


@pytest.fixture(scope="session")
def mixed(server, shop):
    """A model with every type of feature."""
    return server.train(shop)


@pytest.fixture(scope="session")
def numeric(server, shop):
    """A model whose rows fit in one tensor of numbers."""
    return server.train(shop, features=NUMERIC)
