import pytest

from tests.harness.zoo import ENVIRONMENTS, Zoo


@pytest.fixture(scope="session")
def zoo_lab(make_lab):
    return make_lab(share=[str(ENVIRONMENTS)] if ENVIRONMENTS.is_dir() else [])


@pytest.fixture
def zoo(zoo_lab, tmp_path):
    return Zoo(tmp_path, zoo_lab)
