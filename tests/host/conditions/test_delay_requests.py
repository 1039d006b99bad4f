import pytest

from bpfkit.errors import InputError
from bpfkit.host.conditions.delays.proof import too_fast_for_the_line
from bpfkit.host.conditions.delays.quantities import LATENCY, LOSS
from bpfkit.host.conditions.kinds import refuse_conflicts


def test_values_are_read_as_typed():
    assert [LATENCY.parse(text) for text in ("20ms", "20", "0.02 s", "500us", "None")] == [20, 20, 20, 0.5, 0]
    assert [LOSS.parse(text) for text in ("0.1%", "100 %", "0", "none")] == [0.1, 100, 0, 0]


@pytest.mark.parametrize(
    ("quantity", "text", "cause"),
    [
        (LOSS, "101%", "above 100%"),
        (LOSS, "0.1", "fraction or a percentage"),
        (LATENCY, "-1ms", "negative"),
        (LATENCY, "6s", "outside"),
    ],
)
def test_a_bad_value_is_refused_with_its_cause(quantity, text, cause):
    with pytest.raises(InputError, match=cause):
        quantity.parse(text)


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"jitter": 2}, "no latency"),
        ({"latency": 1, "jitter": 2}, "above the latency"),
        ({"mlnx": 1e9, "loss": 1}, "RDMA"),
    ],
)
def test_conditions_that_conflict_are_refused(values, cause):
    with pytest.raises(InputError, match=cause):
        refuse_conflicts([{"kind": kind, "value": value} for kind, value in values.items()])


def test_only_the_delay_line_has_a_highest_rate():
    def objects(method, limit_bps, peak_bps):
        return any(too_fast_for_the_line({"delayed_by": method}, limit_bps, peak_bps))

    assert objects("nfqueue", 2e9, 1e6) and objects("nfqueue", None, 2e9)
    assert not objects("nfqueue", 1e9, 0.9e9) and not objects("netem", 1e10, 1e10)
