"""The documentation's own commands and code, run as written."""

import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT
from pilot import free_port

from fedcbt_secure.cli import build_parser

PASSWORD = "open-sesame"
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("protocols/*.md")])


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.fixture(params=[None, "http", "socks5"])
def proxy(request, tmp_path):
    """The URL of a real proxy program that wants a password, and the coordinator's port. It listens on loopback."""
    port, target = free_port(), int(os.environ.get("FEDCBT_TEST_PORT") or free_port())
    if request.param is None:
        yield None, target
        return
    settings = f"Listen 127.0.0.1\nPort {port}\nConnectPort {target}\nBasicAuth it {PASSWORD}\nTimeout 60\n"
    (tmp_path / "proxy.conf").write_text(settings)
    command = {
        "http": ["tinyproxy", "-d", "-c", tmp_path / "proxy.conf"],
        "socks5": ["microsocks", "-i", "127.0.0.1", "-p", str(port), "-u", "it", "-P", PASSWORD],
    }[request.param]
    if not (os.environ.get("FEDCBT_TEST_PROXIES") and shutil.which(command[0])):
        pytest.skip(f"slow: set FEDCBT_TEST_PROXIES=1, and install {command[0]}")
    with (tmp_path / "proxy.log").open("w") as log, subprocess.Popen(command, stdout=log, stderr=log) as process:
        yield f"{request.param}://it@127.0.0.1:{port}", target
        process.kill()


def test_the_deployment_walk_through(tmp_path, proxy):
    url, port = proxy
    script = "".join(blocks(ROOT / "docs" / "deployment.md", "sh")).replace("5577", str(port))
    script = script.replace("--check", f"--proxy {url} --check") if url else script
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "FEDCBT_PROXY_PASSWORD": PASSWORD,
    }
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
    assert len(templates) == 6 and printed.count("Verified.") == 2
    assert printed.index("Missing: harbour.") < printed.index("Resuming study") < printed.index("harbour connected")
    assert all(np.array_equal(each, templates[0]) and each.shape == (34, 34) for each in templates)
    assert (tmp_path / "study.html").exists() and PASSWORD not in printed
    assert not url or (tmp_path / "proxy.log").read_text().count(f"127.0.0.1:{port}") >= 10


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")
def test_the_service_unit_is_valid_and_its_command_parses(tmp_path):
    (unit,) = blocks(ROOT / "docs" / "install.md", "ini")
    program, *arguments = re.search(r"^ExecStart=(.*)", unit.replace("\\\n", ""), re.MULTILINE)[1].split()
    assert build_parser().parse_args(arguments).approve
    (tmp_path / "hospital.service").write_text(unit.replace(program, sys.executable))
    verified = subprocess.run(["systemd-analyze", "verify", tmp_path / "hospital.service"], capture_output=True)
    assert verified.returncode == 0 and b"hospital.service" not in verified.stderr, verified.stderr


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
