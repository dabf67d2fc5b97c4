"""Dialling out through a SOCKS5 or HTTP CONNECT proxy. ZeroMQ's own support aborts the process on a fault."""

import base64
import contextlib
import os
import re
import socket
import time
from dataclasses import dataclass, field, replace
from http import HTTPStatus
from ipaddress import ip_address, ip_network
from typing import Self
from urllib.parse import unquote

from ..errors import NetworkError, SettingsError
from .sockets import Address

PASSWORD_VARIABLE = "FEDCBT_PROXY_PASSWORD"
_DEFAULT_PORTS = {"socks5": 1080, "http": 80}
_THIS_MACHINE = ("localhost", "127.0.0.0/8", "::1", "::ffff:127.0.0.0/104", "0.0.0.0", "::")
_OTHER_LOGINS = ("NTLM", "Negotiate", "Kerberos", "Digest", "Bearer")
_SOCKS_NOT_ALLOWED = 2
_WRONG_PASSWORD = (HTTPStatus.UNAUTHORIZED, HTTPStatus.PROXY_AUTHENTICATION_REQUIRED)
_NOT_ALLOWED = (_SOCKS_NOT_ALLOWED, HTTPStatus.FORBIDDEN, HTTPStatus.METHOD_NOT_ALLOWED, HTTPStatus.NOT_IMPLEMENTED)
_MOST_HEAD_BYTES = 1 << 16
# A SOCKS5 greeting that is also a whole, bad HTTP request: either kind answers it in its own words.
_WHO_ARE_YOU = b"\x05\x05\x02\r\n\r\n"
_ANSWER_SECONDS = 2.0


@dataclass(frozen=True)
class Proxy:
    """A proxy and its login. No error quotes the user's text or the proxy's: either could hold the password."""

    kind: str
    address: Address
    user: str | None = None
    password: str | None = field(default=None, repr=False)
    origin: str = ""  # ends each error about a proxy that the user did not type

    @classmethod
    def from_environment(cls, target: Address) -> Self | None:
        """The proxy in HTTPS_PROXY, unless the target is this machine or in NO_PROXY."""
        text, exceptions = _variable("HTTPS_PROXY"), _variable("NO_PROXY").replace(",", " ").split()
        if not text or any(_is_excepted(target, entry) for entry in (*_THIS_MACHINE, *exceptions)):
            return None
        origin = f" The proxy comes from HTTPS_PROXY. To connect without it, add {target.host} to NO_PROXY."
        try:
            return replace(cls.parse(text, "http"), origin=origin)
        except SettingsError as fault:
            raise SettingsError(f"{fault}{origin}") from None

    @classmethod
    def parse(cls, text: str, default_kind: str = "socks5") -> Self:
        """From [socks5:// or http://][USER[:PASSWORD]@]HOST:PORT."""
        wrong_form = SettingsError(
            "The proxy is not written as HOST:PORT, socks5://[USER@]HOST:PORT or http://[USER@]HOST:PORT. "
            f"Put its password in {PASSWORD_VARIABLE}."
        )
        scheme = re.match(r"(\w+)://", text)
        kind = scheme[1].lower().replace("socks5h", "socks5") if scheme else default_kind
        login, _, place = text[scheme.end() if scheme else 0 :].rpartition("@")
        try:
            address = Address.parse(place.removesuffix("/"), _DEFAULT_PORTS[kind])
        except (KeyError, SettingsError):
            raise wrong_form from None
        if not login:
            return cls(kind, address)
        user, _, password = map(unquote, login.partition(":"))
        password = password or os.environ.get(PASSWORD_VARIABLE, "")
        if not user or ":" in user:
            raise wrong_form
        if not password:
            raise SettingsError(f"The proxy has a user but no password. Put it in {PASSWORD_VARIABLE}.")
        if kind == "socks5" and not all(part.isascii() and len(part) < 256 for part in (user, password)):
            raise SettingsError("A SOCKS5 proxy's user and password must each be at most 255 ASCII characters.")
        return cls(kind, address, user, password)

    def dial(self, target: Address, timeout: float) -> socket.socket:
        """A connection to `target`. Raises `NetworkError` if trying again may help, and `SettingsError` if not."""
        try:
            return self._dial_http(target, timeout) if self.kind == "http" else self._dial_socks(target, timeout)
        except SettingsError as fault:
            raise SettingsError(f"{fault}{self.origin}") from None

    def _dial_socks(self, target: Address, timeout: float) -> socket.socket:
        from python_socks import ProxyConnectionError, ProxyError, ProxyType
        from python_socks.sync import Proxy as Dialler

        try:
            return Dialler(ProxyType.SOCKS5, *self.address, self.user, self.password).connect(*target, timeout)
        except ProxyConnectionError:
            raise self._silence() from None
        except ProxyError as fault:
            code = HTTPStatus.UNAUTHORIZED if "authentication" in str(fault) else fault.error_code
        except (OSError, ValueError):
            code = None
        raise self._failure(target, code, set())

    def _dial_http(self, target: Address, timeout: float) -> socket.socket:
        """CONNECT, as in RFC 9110, 9.3.6: any number of 1xx replies may come first, and any 2xx opens the tunnel."""
        deadline, request = time.monotonic() + timeout, f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n"
        if self.user:
            login = base64.b64encode(os.fsencode(f"{self.user}:{self.password}")).decode()
            request += f"Proxy-Authorization: Basic {login}\r\n"
        try:
            connection = socket.create_connection(self.address, timeout)
        except OSError:
            raise self._silence() from None
        status, head = None, b""
        with contextlib.suppress(OSError):
            connection.sendall(f"{request}\r\n".encode())
            while found := re.match(rb"HTTP/1\.\d +([1-5]\d\d)\s", head := _read_head(connection, deadline)):
                if (status := int(found[1])) >= HTTPStatus.OK:
                    break
        if status in range(200, 300):
            connection.settimeout(timeout)
            return connection
        connection.close()
        raise self._failure(target, status, _login_schemes(head))

    def _silence(self) -> NetworkError:
        return NetworkError(f"the proxy at {self.address} did not answer")

    def _failure(self, target: Address, code: int | None, logins: set[str]) -> NetworkError | SettingsError:
        if code in _WRONG_PASSWORD and logins and "basic" not in logins:
            wanted = " or ".join(name for name in _OTHER_LOGINS if name.lower() in logins) or "another kind of"
            return SettingsError(
                f"Unsupported proxy login: the proxy at {self.address} wants {wanted} authentication, and fedcbt has "
                "only Basic, so no password will help. Run a relay that logs in for you, such as Px, and give its "
                f"address to --proxy. Or ask the proxy's operator to allow {target} without a login."
            )
        if code in _WRONG_PASSWORD:
            return SettingsError(
                f"Wrong proxy password: the proxy at {self.address} wants another user or password. "
                f"Write {self.kind}://USER@{self.address}, and put the password in {PASSWORD_VARIABLE}."
            )
        if code in _NOT_ALLOWED:
            return SettingsError(
                f"Proxy refuses: the proxy at {self.address} does not allow connections to {target} (code {code:d}). "
                "Ask its operator to allow them. Many allow port 443 only, on which the coordinator can listen."
            )
        if code is None:
            self._check_kind()
        return NetworkError(f"the proxy at {self.address} did not get through to {target}")

    def _check_kind(self) -> None:
        """Silence proves nothing: a proxy may be busy, or behind a tunnel that is down."""
        answer = b""
        with contextlib.suppress(OSError), socket.create_connection(self.address, _ANSWER_SECONDS) as probe:
            probe.sendall(_WHO_ARE_YOU)
            answer = probe.recv(1)
        kind = {b"\x05": "socks5", b"H": "http"}.get(answer)
        if answer and kind != self.kind:
            mend = f"Write {kind}://{self.address}." if kind else "Check its address."
            raise SettingsError(f"Wrong kind of proxy: {self.address} does not speak {self.kind.upper()}. {mend}")


def _read_head(connection: socket.socket, deadline: float) -> bytes:
    """An HTTP reply up to its blank line. It is read byte by byte, since what follows belongs to the tunnel."""
    head = bytearray()
    while not head.endswith((b"\n\r\n", b"\n\n")):
        connection.settimeout(max(deadline - time.monotonic(), 1e-3))
        byte = connection.recv(1)
        head += byte
        if not byte or len(head) > _MOST_HEAD_BYTES or time.monotonic() > deadline or not b"HTTP/".startswith(head[:5]):
            raise ConnectionError
    return bytes(head)


def _login_schemes(head: bytes) -> set[str]:
    """Those that the Proxy-Authenticate fields of a reply offer, in lower case."""
    fields = b",".join(re.findall(rb"(?im)^proxy-authenticate:(.*)", head)).decode("latin-1").lower()
    parts = re.sub(r'"(?:\\.|[^"\\])*"', "", fields).split(",")
    return {found[1] for part in parts if (found := re.match(r"\s*([\w-]+)(?:\s*$|\s+[^\s=])", part))}


def _variable(name: str) -> str:
    return (os.environ.get(name.lower()) or os.environ.get(name, "")).strip()


def _is_excepted(target: Address, entry: str) -> bool:
    """Whether an entry of NO_PROXY covers the target: *, a domain, an address or a network, with or without a port."""
    host, entry = target.host.lower().rstrip("."), entry.lower()
    with contextlib.suppress(ValueError):
        return ip_address(host) in ip_network(entry, strict=False)
    domain = entry.removesuffix(f":{target.port}").lstrip("*").strip(".[]")
    return entry == "*" or (bool(domain) and f".{host}".endswith(f".{domain}"))
