"""The documentation's own commands and code, run as written."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT
from pilot import free_port

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("protocols/*.md")])


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def test_the_deployment_walk_through(tmp_path):
    script = "".join(blocks(ROOT / "docs" / "deployment.md", "sh")).replace("5577", str(free_port()))
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    with (tmp_path / "log").open("w+") as log:
        shell = subprocess.Popen(
            ["bash", "-eo", "pipefail", "-c", script],
            cwd=tmp_path,
            env=environment,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        try:
            status = shell.wait(240)
        finally:
            if shell.returncode != 0:
                os.killpg(shell.pid, signal.SIGKILL)
    printed = (tmp_path / "log").read_text()
    assert status == 0 and "error" not in printed, printed
    assert printed.count("Nothing derived from data was sent") == 5 and "is intact" in printed
    templates = [np.load(path) for path in tmp_path.glob("result*/template.npy")]
    assert len(templates) == len(list(tmp_path.glob("result*/model.safetensors"))) == 6
    assert all(np.array_equal(each, templates[0]) and each.shape == (34, 34) for each in templates)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_python_examples_run(page, fedcbt, capsys):
    fedcbt("demo", "--tables", "--out", "practice")
    exec("".join(blocks(page, "python")), {"__name__": "example"})
    assert capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
