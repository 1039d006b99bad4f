"""Every name that the release showed is still there, and every command exits as it did."""

import pytest

from tests.contract import scenarios
from tests.contract.witness import Witness
from tests.harness import Workspace


def lost_names(scenario, project):
    witness = Witness(project)
    scenario(witness)
    return witness.missing(scenario.__name__)


@pytest.mark.parametrize("scenario", scenarios.QUICK)
def test_declarations_settings_and_the_simulator(scenario, here):
    assert lost_names(scenario, here) == []


@pytest.mark.slow
@pytest.mark.parametrize("scenario", scenarios.SLOW)
def test_on_this_machine(scenario, here):
    assert lost_names(scenario, here) == []


@pytest.mark.parametrize("scenario", scenarios.IN_THE_LAB)
def test_in_the_lab(scenario, contract_lab, tmp_path):
    assert lost_names(scenario, Workspace(tmp_path, contract_lab)) == []
