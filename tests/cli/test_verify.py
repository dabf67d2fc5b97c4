"""An outsider's check of a study's folder, against a forger who recomputes every checksum."""

import hashlib
import json
import shutil
from pathlib import Path

import msgspec
import numpy as np
import pytest
import safetensors.numpy
from helpers import small_sites, table_of
from pilot import draw_blank_figures

import fedcbt_secure
from fedcbt_secure import FedCBTError, simulate, synthetic_hospitals, verify
from fedcbt_secure.analyses.study_file import read_study
from fedcbt_secure.core.entries import Proposed, Summed, decode_entry, encode_entry
from fedcbt_secure.files import write_checked_json
from fedcbt_secure.nodes.coordinator import evidence
from fedcbt_secure.nodes.coordinator.checkpoint import Checkpoint, summary_of
from fedcbt_secure.nodes.coordinator.evidence import listing_of
from fedcbt_secure.report import page, study_report
from fedcbt_secure.results import records
from fedcbt_secure.verification import folders, wording


@pytest.fixture(scope="module")
def studies(tmp_path_factory):
    """The DP study has no figures and no report, which take most of a check's time."""
    folder = tmp_path_factory.mktemp("studies")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(page.Page, "figure", lambda *_, **__: None)
        simulate(small_sites(regions=4), method="dgn", rounds=2, out=folder / "exact")
        simulate(small_sites(regions=6, subjects=40), epsilon=8, out=folder / "dp")
    for kind in ("exact", "dp"):
        (folder / kind / "report.html").unlink()
    return folder


@pytest.fixture
def copy(studies, tmp_path):
    return lambda kind: shutil.copytree(studies / kind, tmp_path / kind)


def reseal(folder, **claims):
    summary = json.loads((folder / "summary.json").read_text())
    del summary["checksum"]
    checksums = {name: hashlib.sha256((folder / name).read_bytes()).hexdigest() for name in summary["checksums"]}
    write_checked_json(folder / "summary.json", summary | {"checksums": checksums} | claims)


def rewrite(folder, change=lambda entries: entries, signers=slice(None), relist=False):
    """A checkpoint with a whole chain, other entries, and the old signatures."""
    study, path = read_study(folder / "this-study.toml"), folder / "checkpoint.msgpack"
    with Checkpoint(study, path) as old:
        entries, signatures = list(map(encode_entry, change(list(map(decode_entry, old))))), old.signatures
    path.unlink()
    with Checkpoint(study, path) as new:
        for entry in entries:
            new.append(entry)
        for name, signature in list(signatures.items())[signers]:
            new.note_signature(name, signature)
    if relist:
        (folder / "transcript.csv").write_bytes(listing_of(entries))


def faults(folder):
    with pytest.raises(FedCBTError) as raised:
        verify(folder)
    return str(raised.value)


@pytest.mark.parametrize("kind", ["exact", "dp"])
def test_an_honest_folder_verifies_and_is_left_as_it_was(copy, fedcbt, kind):
    folder = copy(kind)
    before = {path: path.read_bytes() for path in folder.iterdir()}
    said = fedcbt("verify", folder)
    assert read_study(folder / "this-study.toml").fingerprint in said and "Signed by 3 of 3" in said
    assert ("epsilon 8 at delta" if kind == "dp" else "no differential privacy") in said and "a simulation" in said
    assert before == {path: path.read_bytes() for path in folder.iterdir()}
    assert {"template.npy", "template.csv", "summary.json"} <= set(fedcbt_secure.verify(str(folder)).files)


@pytest.mark.parametrize("protection", [["--harmonise", "--rounds", "2"], ["--epsilon", "50", "--rounds", "2"]])
def test_every_kind_of_result_verifies(fedcbt, monkeypatch, protection):
    draw_blank_figures(monkeypatch)
    random = np.random.default_rng(0)
    for name, subjects in zip("abcd", synthetic_hospitals(4, 40, regions=5, views=1), strict=True):
        table_of(subjects).assign(age=random.uniform(20, 60, 40), dx=["x", "y"] * 20).to_csv(f"{name}.csv", index=False)
    asked = "--group-column dx --group x=x --group y=y --covariate age --contrast x-y --norms --predict age"
    fedcbt("simulate", "a.csv", "b.csv", "c.csv", "d.csv", *asked.split(), *protection, "--out", "all")
    assert {"contrast.csv", "norms.safetensors", "report.html"} <= set(verify("all").files)


def _nudged(path, factor):
    if path.suffix == ".npy":
        np.save(path, np.load(path) * factor)
    elif path.suffix == ".safetensors":
        with safetensors.safe_open(path, "numpy") as model:
            metadata = model.metadata()
        weights = {name: each * np.float32(factor) for name, each in safetensors.numpy.load_file(path).items()}
        safetensors.numpy.save_file(weights, path, metadata)
    else:
        lines = path.read_text().splitlines()
        *first, last = lines[1].split(",")
        path.write_text("\n".join([lines[0], ",".join([*first, repr(float(last) * factor)]), *lines[2:]]) + "\n")


@pytest.mark.parametrize("name", ["template.npy", "direct.npy", "template.csv", "view_means.npy", "model.safetensors"])
def test_a_changed_number_is_named_and_last_bits_are_not(copy, name):
    folder = copy("exact")
    _nudged(folder / name, 1 + 3e-7)
    assert "checksums" in faults(folder)
    reseal(folder)
    verify(folder)
    _nudged(folder / name, 1.001)
    reseal(folder)
    assert name in faults(folder) and "the transcript gives" in faults(folder)


@pytest.mark.parametrize(
    ("claims", "words"),
    [
        (lambda summary: {"privacy": summary["privacy"] | {"epsilon": 1.0}}, "privacy.epsilon is 1.0"),
        (lambda summary: {"hospitals": [*summary["hospitals"], "another"]}, "hospitals[3] is 'another'"),
        (lambda summary: {"cautions": ["None at all."]}, "cautions[0]"),
        (lambda summary: {"peer_reviewed": True}, "peer_reviewed"),
    ],
)
def test_a_changed_claim_is_named(copy, claims, words):
    folder = copy("dp")
    reseal(folder, **claims(json.loads((folder / "summary.json").read_text())))
    assert words in faults(folder)


def _with_another_sum(entries):
    place = max(place for place, entry in enumerate(entries) if isinstance(entry, Summed))
    (opened,) = entries[place].sums
    words = bytes([opened.words[0] ^ 1]) + opened.words[1:]
    return [*entries[:place], Summed((msgspec.structs.replace(opened, words=words),)), *entries[place + 1 :]]


def test_a_changed_sum_is_named_and_no_signature_covers_it(copy):
    folder = copy("exact")
    rewrite(folder)
    verify(folder)
    rewrite(folder, _with_another_sum)
    assert "the sum scores/" in faults(folder)
    rewrite(folder, relist=True)
    assert "hospital-1, hospital-2, hospital-3 did not sign this transcript" in faults(folder)


def test_a_false_proposal_is_refused_by_the_replay(copy):
    def with_false_proposal(entries):
        assert isinstance(entries[-1], Proposed)
        values = np.frombuffer(entries[-1].values)
        return [*entries[:-1], Proposed(entries[-1].name, np.append(values[:-1] + 100, values[-1]).tobytes())]

    rewrite(folder := copy("dp"), with_false_proposal, relist=True)
    assert "(the proposal denoised) is refused" in faults(folder)


def test_a_missing_signature_or_end_is_named(copy):
    rewrite(folder := copy("dp"), signers=slice(2))
    assert "no signature by hospital-3" in faults(folder)
    rewrite(folder, lambda entries: entries[:-1], relist=True)
    assert "before the study's end" in faults(folder)


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        (
            "this-study.toml",
            lambda text: text.replace(b"epsilon = 8.0", b"epsilon = 1.0"),
            "this-study.toml was changed",
        ),
        ("checkpoint.msgpack", lambda content: content + b"more", "middle of a record"),
        ("checkpoint.msgpack", lambda content: content.replace(b"step-3", b"step-4"), "damaged, at the sum template/"),
        ("template.npy", lambda content: content[:-3], "template.npy: it cannot be read"),
        ("summary.json", lambda content: b"[]", "summary.json"),
    ],
)
def test_a_damaged_file_is_named(copy, name, change, words):
    path = copy("dp") / name
    path.write_bytes(change(path.read_bytes()))
    assert words in faults(path.parent)


def test_a_missing_or_made_up_result_is_named(copy):
    folder = copy("dp")
    (folder / "notes.txt").touch()
    assert any("notes.txt" in each for each in verify(folder).limits)
    (folder / "contrast.csv").write_text("region,q\ninsula,0.001\n")
    assert "contrast.csv is none of this study's results" in faults(folder)
    (folder / "direct.npy").unlink()
    assert "direct.npy is missing" in faults(folder)


@pytest.mark.painted
def test_a_changed_report_or_figure_is_named(copy, fedcbt):
    fedcbt("report", folder := copy("dp"))
    report, figure = folder / "report.html", min(Path(folder, "figures").glob("*.svg"))
    others = [path.name for path in (folder / "figures").iterdir() if path != figure]
    report.write_text(report.read_text().replace("epsilon 8", "epsilon 1"))
    figure.write_text(figure.read_text().replace("<text", "<!-- --><text"))
    said = faults(folder)
    assert "report.html is not" in said and f"{figure.name} is not" in said and not any(name in said for name in others)


@pytest.fixture
def later(monkeypatch):
    """A later release, which words a heading, a sentence, a caution and the transcript's entries otherwise."""
    statement = records.statement
    for module in (folders, wording):
        monkeypatch.setattr(module, "__version__", "9.0.0")
    monkeypatch.setattr(
        records, "statement", lambda study: {f"{key}?": [*each, "New."] for key, each in statement(study).items()}
    )
    monkeypatch.setattr(records, "cautions", lambda *_: ["Mind the gap."])
    monkeypatch.setattr(evidence, "summary_of", lambda entry: ("an entry", summary_of(entry)[1]))
    monkeypatch.setattr(study_report.prose, "about_views", lambda _: "Views differ.")


def test_a_later_release_accepts_other_wording_and_names_it(copy, request):
    study_report.build_report(folder := copy("dp"), has_figures=False)
    (folder / "retired.html").touch()
    request.getfixturevalue("later")
    verification = verify(folder)
    assert "otherwise: sentences in transcript.csv, sentences in summary.json, report.html." in verification.limits[0]
    assert "This release would caution: Mind the gap." in verification.limits
    assert any("not checked: retired.html" in each for each in verification.limits)
    assert "report.html" not in verification.files and "but for the wording" in verification.findings[-1]
    (folder / "report.html").write_text((folder / "report.html").read_text().replace("epsilon 8", "epsilon 1"))
    assert "report.html is not" in faults(folder)


def test_a_later_release_names_a_changed_number_even_in_a_sentence(copy, later):
    summary = json.loads(((folder := copy("dp")) / "summary.json").read_text())
    statement = json.loads(json.dumps(summary["statement"]).replace("epsilon 8", "epsilon 1"))
    reseal(folder, statement=statement, verified=False)
    assert all(words in faults(folder) for words in ("subject: epsilon 1", "subject: epsilon 8", "verified is False"))
    (folder / "transcript.csv").write_text((folder / "transcript.csv").read_text().replace("sums,3", "sums,4"))
    assert "hospitals is 4.0" in faults(folder)


@pytest.mark.parametrize("release", ["0.2.0", "9.0.0", "old"])
def test_naming_another_release_excuses_no_wording(copy, release):
    reseal(folder := copy("dp"), cautions=["None at all."], versions={"fedcbt-secure": release})
    assert "cautions[0]" in faults(folder) and f"release {release}" in faults(folder)
