"""Make a private key and a public card."""

import argparse
import getpass
import os
import sys
import unicodedata
from pathlib import Path

from ..errors import SettingsError, StorageError
from ..text import slug
from .card import what_it_says
from .console import say
from .options import names

PASSPHRASE_VARIABLE = "FEDCBT_PASSPHRASE"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", help="how the hospital or coordinator is called in studies")
    parser.add_argument(
        "--out", type=Path, default=Path(), metavar="DIR", help="the folder for NAME.key and NAME.card (here)"
    )
    parser.add_argument(
        "--passphrase", action="store_true", help=f"protect the key; asks, or reads {PASSPHRASE_VARIABLE}"
    )
    for what in ("views", "groups"):
        meaning = f"the {what} that this hospital holds, for its card (all)"
        parser.add_argument(f"--{what}", type=names, default=[], metavar="A,B", help=meaning)


def ask_passphrase(prompt: str = "Passphrase: ") -> str:
    if passphrase := os.environ.get(PASSPHRASE_VARIABLE):
        return passphrase
    if not sys.stdin.isatty():
        raise SettingsError(f"A passphrase is needed, and there is no terminal to ask at. Set {PASSPHRASE_VARIABLE}.")
    try:
        return getpass.getpass(prompt)
    except EOFError:
        return ""


def run(options: argparse.Namespace) -> None:
    from ..core.keys import PrivateKey, write_card, write_key

    key = PrivateKey.generate(unicodedata.normalize("NFC", options.name))  # as it will be read back
    card = key.card.holding(options.views, options.groups)
    key_path, card_path = (options.out / f"{slug(options.name)}{suffix}" for suffix in (".key", ".card"))
    for path in (key_path, card_path):
        if path.exists():
            raise StorageError(f"{path} already exists, and keys are never overwritten. Choose another name or folder.")
    passphrase = ask_passphrase() if options.passphrase else None
    if options.passphrase and (not passphrase or passphrase != ask_passphrase("Again: ")):
        raise SettingsError("The passphrases are empty or differ. Try again.")
    write_key(key_path, key, passphrase)
    write_card(card_path, card)
    if card.views or card.groups:
        say(what_it_says(card))
    say(f"Keep {key_path} on this machine. Send {card_path} to whoever writes the study file.")
