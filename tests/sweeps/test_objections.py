from bpfkit.records.run import Run
from bpfkit.sweeps import objections
from tests.harness.shapes import recorded_condition, recorded_host, run_record


def test_a_hosts_ports_add_up(tmp_path):
    ports = [recorded_condition("mlnx", host, measured=rate) for host, rate in [("a", 5), ("a", 4), ("b", 6)]]
    run = Run(tmp_path, run_record("r", [recorded_host("a"), recorded_host("b")], conditions=ports, sweep={}))
    objections.add_observations(run)
    assert run.record["sweep"]["measured_bps"] == 9
