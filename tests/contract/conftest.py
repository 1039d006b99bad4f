import pytest

from tests.contract.in_the_lab import LAB


@pytest.fixture(scope="session")
def contract_lab(make_lab):
    return make_lab(**LAB)
