import subprocess

import pytest


@pytest.fixture(scope="session")
def ssh():
    def run(config, host, command, **options):
        options = {"capture_output": True, "text": True, "timeout": 120, "input": ""} | options
        return subprocess.run(["ssh", "-F", config, "-o", "BatchMode=yes", host, command], **options)

    return run
