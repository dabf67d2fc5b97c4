"""The documentation's own commands and code, run as written."""

import inspect
import os
import re
import runpy
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import PHENOTYPES, ROOT, SHARED, needs_real_data
from pilot import free_port

from fedcbt_secure import simulate, synthetic_hospitals
from fedcbt_secure.analyses import plan
from fedcbt_secure.cli import build_parser
from fedcbt_secure.data.subjects import pooled

PASSWORD = "open-sesame"
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("protocols/*.md")])

# The README's commands run these tests, install.md's need the internet, and two pages start processes of their own.
WITH_COMMANDS = [page for page in PAGES if page.stem not in ("README", "install", "deployment", "contrasts")]
# Added to the slowest commands, so that the suite stays quick.
LIGHTER = {
    "audit": ["--attack", "copied-key"],
    "bench": ["--protocol", "pairwise"],
    "evaluate": ["--rounds", "3"],
}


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


def run_script(script, folder, **variables):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"} | variables
    with (folder / "log").open("w+") as log:
        command = ["bash", "-eo", "pipefail", "-c", script]
        shell = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log, start_new_session=True)
        try:
            status = shell.wait(240)
        finally:
            if shell.returncode != 0:
                os.killpg(shell.pid, signal.SIGKILL)
    printed = (folder / "log").read_text()
    assert status == 0 and "error" not in printed, printed
    return printed


@needs_real_data
@pytest.mark.slow
def test_the_walk_through_from_tables_to_a_paper(tmp_path):
    """At three of its sites. benchmarks/contrast.py runs all twenty."""
    script = "".join(blocks(ROOT / "docs" / "contrasts.md", "sh")).replace("5577", str(free_port()))
    script = re.sub(r'SITES="[^"]*"', 'SITES="NYU UM_1 USM"', script)
    script = script.replace("--site-column", "--select SITE_ID=NYU,UM_1,USM --site-column")
    printed = run_script(script, tmp_path, TABLES=str(SHARED / "abide" / "fs6_desikan"), PHENOTYPES=str(PHENOTYPES))
    tables = {path.read_bytes() for path in tmp_path.glob("result*/contrast.csv")}
    assert len(tables) == 1 and len(list(tmp_path.glob("result*"))) == 4 and "result/report.html" in printed


def marked(page):
    return pytest.param(
        page, id=page.name, marks=[pytest.mark.slow] * (page.stem in ("models", "results", "evaluation"))
    )


@pytest.mark.parametrize("page", [marked(page) for page in WITH_COMMANDS if blocks(page, "sh")])
def test_commands_run(page, fedcbt, tmp_path):
    """The shell expands each command, and this process runs it, which saves starting Python every time."""
    script = 'fedcbt() { printf "%q " "$@"; echo; read -r _; }\n' + "".join(blocks(page, "sh"))
    pipes, ran = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}, []
    with subprocess.Popen(["bash", "-e", "-c", script], cwd=tmp_path, **pipes) as shell:
        for line in shell.stdout:
            name, *arguments = shlex.split(line)
            ran.append(fedcbt(name, *arguments, *LIGHTER.get(name, ())))
            print(file=shell.stdin, flush=True)
    assert shell.returncode == 0 and ran


def test_the_reference_is_up_to_date_and_has_every_parameter_and_an_example():
    maker = runpy.run_path(ROOT / "docs" / "make_reference.py")
    assert maker["PAGE"].read_text() == maker["page"](), "Run: make docs"
    for name, function in maker["public"]().items():
        text = inspect.getdoc(function)
        assert "Example:" in text or ">>>" in text, name
        named = [] if inspect.isclass(function) else maker["parameters_of"](function)
        lacking = [each.name for each in named if each.kind != each.VAR_KEYWORD and each.name not in text]
        assert not lacking or "parameters are those of" in text, name


def test_the_example_analysis_runs_with_and_without_dp(monkeypatch):
    (source,) = blocks(ROOT / "docs" / "architecture.md", "py")
    exec(source, space := {"__package__": "fedcbt_secure.analyses", "__name__": "fedcbt_secure.analyses.strong"})
    monkeypatch.setattr(plan, "ANALYSES", [*plan.ANALYSES, space["StrongEdges"]])
    hospitals = synthetic_hospitals(3, 60, regions=8, views=2)
    exact, private = (
        simulate(hospitals, method="direct", analyses="strong-edges", epsilon=each) for each in (None, 500)
    )
    shares = (pooled(hospitals).edges(divisors=exact.only.divisors) > 1).mean(axis=(1, 2))
    expected = shares.mean(), np.abs(shares - shares.mean()).mean()
    np.testing.assert_allclose(exact.only.findings["strong-edges"], expected, atol=1e-6)
    np.testing.assert_allclose(private.only.findings["strong-edges"], expected, atol=0.02)
    assert not simulate(hospitals, method="direct").only.findings


def test_the_deployment_walk_through(tmp_path, proxy):
    url, port = proxy
    script = "".join(blocks(ROOT / "docs" / "deployment.md", "sh")).replace("5577", str(port))
    script = script.replace("--check", f"--proxy {url} --check") if url else script
    printed = run_script(script, tmp_path, FEDCBT_PROXY_PASSWORD=PASSWORD)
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
@pytest.mark.painted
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
