import os

# Before numpy is imported: the test workers already fill the cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# No test may reach this machine's own proxy.
os.environ.update(HTTPS_PROXY="", https_proxy="", NO_PROXY="", no_proxy="")

import pytest
from hypothesis import HealthCheck, settings

from fedcbt_secure.cli import main

settings.register_profile(
    "quick", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def figures_are_built_but_not_painted(request, monkeypatch):
    """Painting is a third of a command's time. The tests of reports, and those marked `painted`, keep it."""
    if request.path.parent.name != "report" and not request.node.get_closest_marker("painted"):
        monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda _, file, **__: file.write(b"<svg/>"))


@pytest.fixture
def fedcbt(capsys, tmp_path, monkeypatch):
    """Runs a command in this process, in an empty folder, and returns what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, fails=False):
        status = main(list(map(str, arguments)))
        printed = capsys.readouterr()
        assert (status != 0) == fails, printed.err
        return printed.err if fails else printed.out + printed.err

    return run
