"""A party's private key file and public card."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import msgspec
import tomlkit
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.scrypt import Scrypt

from ..errors import SettingsError
from ..files import write_atomically
from ..secagg.masks import digest
from .parts import Member
from .toml_files import read_toml

FORMAT = 2


class _KeyFile(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    format: int
    name: str
    secret: bytes
    salt: bytes = b""
    checksum: str = ""

    def sealed(self) -> tuple[bytes, ...]:
        return self.name.encode(), self.secret, self.salt


class _CardFile(msgspec.Struct, forbid_unknown_fields=True):
    format: int
    card: Member
    checksum: str = ""

    def sealed(self) -> tuple[bytes, ...]:
        card = self.card
        holdings = [msgspec.msgpack.encode([card.views, card.groups])] if card.views or card.groups else []
        return card.name.encode(), card.signing_key, card.transport_key, *holdings


@dataclass(frozen=True)
class PrivateKey:
    """`secret` is an Ed25519 seed followed by an X25519 secret."""

    name: str
    secret: bytes = field(repr=False)

    @classmethod
    def generate(cls, name: str) -> Self:
        return cls(name, os.urandom(64))

    @property
    def signing(self) -> Ed25519PrivateKey:
        return Ed25519PrivateKey.from_private_bytes(self.secret[:32])

    @property
    def transport(self) -> bytes:
        return self.secret[32:]

    @property
    def card(self) -> Member:
        transport = X25519PrivateKey.from_private_bytes(self.transport).public_key()
        return Member(self.name, self.signing.public_key().public_bytes_raw(), transport.public_bytes_raw())


def write_key(path: Path, key: PrivateKey, passphrase: str | None = None) -> None:
    content = _KeyFile(FORMAT, key.name, key.secret)
    if passphrase:
        content.salt = os.urandom(16)
        content.secret = _cipher(passphrase, content.salt).encrypt(bytes(12), key.secret, key.name.encode())
    write_atomically(path, f"# A private key. It never leaves this machine.\n{_text(content)}", private=True)


def read_key(path: Path, ask_passphrase: Callable[[], str] = str) -> PrivateKey:
    content = read_toml(path, _KeyFile, "private key", FORMAT)
    _require_intact(path, content)
    if os.name == "posix" and path.stat().st_mode & 0o077:
        raise SettingsError(f"Other users can read the private key {path}. Run: chmod 600 {path}")
    secret = content.secret
    if content.salt:
        try:
            secret = _cipher(ask_passphrase(), content.salt).decrypt(bytes(12), secret, content.name.encode())
        except InvalidTag:
            raise SettingsError(f"The passphrase does not open {path}. Try again.") from None
    if len(secret) != 64:
        raise SettingsError(f"The key in {path} is damaged. Restore it from a copy.")
    return PrivateKey(content.name, secret)


def write_card(path: Path, card: Member) -> None:
    text = _text(_CardFile(FORMAT, card))
    write_atomically(path, f"# A public card. Send it to whoever writes the study file.\n{text}")


def read_card(path: Path) -> Member:
    content = read_toml(path, _CardFile, "public card (NAME.card)", FORMAT)
    _require_intact(path, content)
    return content.card


def _text(content: _KeyFile | _CardFile) -> str:
    return tomlkit.dumps(msgspec.to_builtins(content) | {"checksum": _checksum(content)})


def _checksum(content: _KeyFile | _CardFile) -> str:
    """Against damage only: whoever edits a file can compute it too."""
    return digest("key file", *content.sealed()).hex()[:16]


def _require_intact(path: Path, content: _KeyFile | _CardFile) -> None:
    if (content.format > 1 or content.checksum) and content.checksum != _checksum(content):
        raise SettingsError(f"{path} is damaged, or was edited. Restore it from a copy, or make a new key.")


def _cipher(passphrase: str, salt: bytes) -> AESGCM:
    """The salt is new for every file, so each key seals one message and a fixed nonce is safe."""
    return AESGCM(Scrypt(salt, length=32, n=2**17, r=8, p=1).derive(passphrase.encode()))
