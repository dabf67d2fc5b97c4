"""The consent sheet as a page to print and sign."""

from pathlib import Path

from .page import Page
from .sheet import Sheet


def save_sheet(sheet: Sheet, path: Path) -> Path:
    page = Page(
        path.parent, f"Consent sheet: {sheet.study}", sheet.publishing, subtitle=f"Fingerprint: {sheet.fingerprint}"
    )
    page.add("heading", "The risk")
    page.add("lead", sheet.risk[0])
    page.add("list", sheet.risk[1:])
    page.add("heading", "Terms")
    page.add("facts", list(sheet.terms.items()))
    for heading, sentences in sheet.sections.items():
        page.add("heading", heading)
        page.add("list", sentences)
    page.add("heading", "Approval")
    statement = (
        "I approve this hospital's part in the study with the fingerprint below. I have heard that fingerprint from "
        "every other hospital, and not only from the coordinator."
    )
    lines = ("Hospital", "Name and role", "Date and signature")
    page.add("signature", (statement, lines, f"Fingerprint: {sheet.fingerprint}"))
    return page.save(path.name)
