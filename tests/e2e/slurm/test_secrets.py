import shlex

import pytest

from tests.harness.secrets import (
    FILES,
    FLAGS,
    JOB,
    MARK,
    PROOF,
    files_with_secrets,
    processes_with_secrets,
    watching,
)

pytestmark = pytest.mark.full


def test_a_batch_jobs_secrets_are_nowhere_that_another_user_can_read(student):
    for name, text in {"job.py": JOB, **FILES}.items():
        student.write(name, text)
    job = student.json(f"bpfkit run --json --sbatch '--nodes 2 --hold' {shlex.join(FLAGS)}")["slurm_job"]
    known_to_slurm = student.run(f"scontrol show job {job}; scontrol write batch_script {job} -").stdout
    assert "-m bpfkit" in known_to_slurm and MARK not in known_to_slurm
    (waiting,) = files_with_secrets(student.folder / "runs")
    assert waiting.stat().st_mode & 0o077 == 0

    with watching(student.lab) as lines:
        student.run(f"scontrol release {job}; bpfkit wait")
    assert PROOF in student.run("bpfkit logs").stdout
    assert not processes_with_secrets(lines)
    assert not files_with_secrets(student.folder / "runs")
