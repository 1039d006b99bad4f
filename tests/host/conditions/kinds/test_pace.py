"""The pace limiter's proof, from made-up samples of a run at 80 Mbit/s."""

import pytest

from bpfkit.host.conditions.kinds import KINDS
from bpfkit.host.evidence import Evidence
from bpfkit.host.jobs.step_table import Steps
from tests.harness import shapes

MB = 10**6


def prove(*, data_path=None, last_answer=True, early_at=0.5, early=0, ahead=0.0, own=0, unrelated=0, udp=0):
    """The job sends 5 MB in each of 10 seconds, and its steps are measured from the second to the last."""
    samples = []
    for second in range(11):
        unpaced = early if second > early_at else 0
        paced = {
            "connections": 1,
            "bytes": 5 * MB * second,
            "payload_bytes": 5 * MB * second + unpaced,
            "early_bytes": unpaced,
            "borrowed_at": early_at if second > early_at else 0,
            "ahead_s": ahead * second,
            "cpu_s": 0,
        }
        reading = {
            **shapes.held(kind="pace", value=80e6),
            "bytes": paced["bytes"],
            "observed": second,
            "paced": paced if second and (second < 10 or last_answer) else None,
        }
        sent = paced["payload_bytes"] + (own + unrelated + udp) * second
        payload = {
            "total_bytes": sent,
            "own_bytes": paced["payload_bytes"] + own * second,
            "unrelated_bytes": unrelated * second,
        }
        samples.append({"time": second, "rdma_bytes": {}, "conditions": [reading], "payload": payload})
    samples[-1]["last"] = True
    steps = Steps.of({"step": n, "end": n + 1.9, "ms": 1000, "phase": "measured"} for n in range(1, 9))
    evidence = Evidence(samples, data_path, 8, 2, logged_steps=steps)
    return KINDS["pace"].prove([sample["conditions"][0] for sample in samples], evidence)


@pytest.mark.parametrize(
    "harmless", [{}, {"unrelated": 500 * MB}, {"udp": 10_000}, {"early": 50 * MB, "early_at": 1.5}]
)
def test_what_did_not_speed_the_steps_up_leaves_the_proof_whole(harmless):
    proof = prove(**harmless)
    assert (list(proof.objections), list(proof.doubts), proof.measured) == ([], [], 40e6)


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ({"udp": MB}, "cannot be told from that of others"),
        ({"udp": MB, "unrelated": 500 * MB}, "by UDP"),
        ({"own": MB}, "pacing does not reach"),
        ({"early": 50 * MB, "early_at": 4.5}, "before those were paced"),
        ({"data_path": "rdma"}, "it used RDMA"),
        ({"last_answer": False}, "did not last"),
    ],
)
def test_bytes_that_were_not_paced_are_an_objection(fault, said):
    (objection,) = prove(**fault).objections
    assert said in objection


def test_time_that_was_not_waited_for_withholds_the_times():
    (doubt,) = prove(ahead=0.2).doubts
    assert "another 20% of the time" in doubt
