"""Dialling through small proxies of both kinds, which lead to the test's own server whatever they are asked for."""

import base64
import select
import socket
import socketserver
import threading
import time
import traceback
from contextlib import contextmanager, suppress

import pytest
from loopback import client, echoes, free_port, host_and_port, listening, wait_for

from fedcbt_secure.errors import NetworkError, SettingsError
from fedcbt_secure.transport.proxy import PASSWORD_VARIABLE, Proxy
from fedcbt_secure.transport.sockets import Address

PASSWORD = "s3cret/@:#word"
COORDINATOR = "coordinator.invalid:443"
KINDS = ["socks5", "http"]


class Handler(socketserver.StreamRequestHandler):
    rbufsize = 0

    def handle(self):
        with suppress(OSError, IndexError):
            if getattr(self, self.server.kind)():
                with socket.create_connection(self.server.target) as far:
                    other = {far: self.request, self.request: far}
                    while chunk := (source := select.select(list(other), [], [], 30)[0][0]).recv(65536):
                        other[source].sendall(chunk)

    def take(self, count):
        return self.request.recv(count, socket.MSG_WAITALL)

    def counted(self):
        return self.take(self.take(1)[0])

    def answer(self, words, goes_on=False):
        self.request.sendall(words)
        return goes_on

    def socks5(self):
        if self.take(1) != b"\x05":
            return False
        method = 2 if self.server.login else 0
        if method not in self.counted():
            return self.answer(b"\x05\xff")
        self.answer(bytes([5, method]))
        if method:
            if self.take(1) and self.counted() + b":" + self.counted() != self.server.login:
                return self.answer(b"\x01\x01")
            self.answer(b"\x01\x00")
        self.take(4)
        is_allowed = f"{self.counted().decode()}:{int.from_bytes(self.take(2))}" == COORDINATOR
        return self.answer(bytes([5, 0 if is_allowed else 2, 0, 1]) + bytes(6), is_allowed)

    def http(self):
        lines = []
        while line := self.rfile.readline().strip():
            lines.append(line)
        if not lines[0].startswith(b"CONNECT "):
            return self.answer(b"HTTP/1.1 400 Bad Request\r\n\r\n")
        if self.server.pieces:
            for piece in self.server.pieces:
                self.request.sendall(piece)
                time.sleep(0.01)
            return self.server.pieces[-1].endswith(b"\n")
        if self.server.login and b"Proxy-Authorization: Basic " + base64.b64encode(self.server.login) not in lines:
            return self.answer(f"HTTP/1.1 407 Not {PASSWORD}\r\n\r\n".encode())
        is_allowed = lines[0].split()[1].decode() == COORDINATOR
        return self.answer(b"HTTP/1.1 200 OK\r\n\r\n" if is_allowed else b"HTTP/1.1 403 No\r\n\r\n", is_allowed)

    def ssh(self):
        return self.answer(b"SSH-2.0-test\r\n")

    def dead(self):
        return False


@contextmanager
def proxied(kind, login=None, pieces=()):
    """A proxy's address, and what the server behind it has heard."""
    with listening() as (address, heard), socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as proxy:
        proxy.kind, proxy.login, proxy.target = kind, login and login.encode(), host_and_port(address)
        proxy.pieces = pieces
        threading.Thread(target=proxy.serve_forever, args=[0.02]).start()
        try:
            yield f"127.0.0.1:{proxy.server_address[1]}", heard
        finally:
            proxy.shutdown()


def failure(kind, words, proxy, address=COORDINATOR, seconds=20):
    with pytest.raises(kind, match=words) as caught, client(address, proxy=proxy) as dialler:
        dialler.connect(seconds)
    assert "s3cret" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("login", ["", "ann@", f"ann:{PASSWORD}@", "%61nn:s3cret%2F%40%3A%23word@"])
def test_a_proxy_carries_calls_to_port_443_and_the_parting_frame(kind, login, monkeypatch):
    monkeypatch.setenv(PASSWORD_VARIABLE, PASSWORD if login == "ann@" else "not this one")
    with proxied(kind, login and f"ann:{PASSWORD}") as (proxy, heard):
        with client(COORDINATOR, proxy=f"{kind}://{login}{proxy}") as dialler:
            for _ in range(2):
                dialler.connect(20)
                assert echoes(dialler)
            dialler.send(b"goodbye")
        wait_for(lambda: heard[-1] == ("north", b"goodbye"), 20)


def test_an_http_password_may_be_any_text():
    with proxied("http", "ann:pä密") as (proxy, _), client(COORDINATOR, proxy=f"http://ann:pä密@{proxy}") as dialler:
        dialler.connect(20)
        assert echoes(dialler)


@pytest.mark.parametrize("kind", KINDS)
def test_a_refusal_by_the_proxy_is_final(kind):
    with proxied(kind, "ann:another") as (proxy, _):
        failure(SettingsError, "^Wrong proxy password", f"{kind}://ann:{PASSWORD}@{proxy}")
        failure(SettingsError, "^Wrong proxy password", f"{kind}://{proxy}")
        failure(SettingsError, "^Proxy refuses.*443", f"{kind}://ann:another@{proxy}", "coordinator.invalid:5577")


@pytest.mark.parametrize(
    ("written", "kind", "mend"),
    [("socks5", "http", "Write http"), ("http", "socks5", "Write socks5"), *((kind, "ssh", "Check") for kind in KINDS)],
)
def test_the_wrong_kind_of_proxy_is_named(written, kind, mend):
    with proxied(kind) as (proxy, _):
        failure(SettingsError, f"^Wrong kind of proxy.*{mend}", f"{written}://ann:{PASSWORD}@{proxy}", seconds=0.5)


@pytest.mark.parametrize("kind", KINDS)
def test_a_proxy_that_is_down_may_come_back(kind):
    failure(NetworkError, "^Unreachable: the proxy", f"{kind}://ann:{PASSWORD}@127.0.0.1:{free_port()}", seconds=0.2)
    with proxied("dead") as (proxy, _):
        failure(NetworkError, "^Unreachable: the proxy", f"{kind}://ann:{PASSWORD}@{proxy}", seconds=0.2)


@pytest.mark.parametrize(
    "text",
    ["https://a:s3cret@h:1", "a:s3cret", "a:s3cret@h:99999", ":s3cret@h:1", "a:s3creté@h:1", "a@h:1", "a:s3cret@a..b"],
)
def test_a_badly_written_proxy_is_refused_without_being_quoted(text, monkeypatch):
    monkeypatch.delenv(PASSWORD_VARIABLE, raising=False)
    with pytest.raises(SettingsError, match="proxy") as caught:
        Proxy.parse(text)
    assert "s3cret" not in "".join(traceback.format_exception(caught.value))
    assert "s3cret" not in repr(Proxy.parse("http://ann:s3cret@[::1]:3128/"))


@pytest.mark.parametrize(
    "pieces",
    [
        [b"HTTP/1.1 200 OK\r\n", b"Via: x\r\n\r\n"],
        [bytes([byte]) for byte in b"HTTP/1.0 200 OK\r\n\r\n"],
        [b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Hints\r\nLink: x\r\n\r\n", b"HTTP/1.1 200 OK\r\n\r\n"],
        [b"HTTP/1.1 204 No Content\r\n\r\n"],
        [b"HTTP/1.1 299\r\nContent-Length: 9\r\nTransfer-Encoding: chunked\r\n\r\n"],
        [b"HTTP/1.0 200 \xe9tabli\nProxy-Agent: x\n\n"],
    ],
    ids=["two pieces", "byte by byte", "1xx first", "204", "fields to ignore", "bare line feeds"],
)
def test_every_reply_that_means_yes_opens_the_tunnel(pieces):
    with proxied("http", pieces=pieces) as (proxy, _), client(COORDINATOR, proxy=f"http://{proxy}") as dialler:
        dialler.connect(20)
        assert echoes(dialler)


@pytest.mark.parametrize(
    "pieces",
    [
        [b"HTTP/1.1 200 OK\r\nVia"],
        [b"HTTP/1.1 502 Bad Gateway\r\n\r\n"],
        [b"HTTP/1.1 100 Continue\r\n\r\n"] * 1000,
        [b"HTTP/1.1 200 OK\r\nVia: " + b"x" * 70_000],
    ],
    ids=["cut short", "502", "endless 1xx", "endless field"],
)
def test_a_reply_that_opens_no_tunnel_is_tried_again(pieces):
    with proxied("http", pieces=pieces) as (proxy, _):
        failure(NetworkError, "did not get through", f"http://{proxy}", seconds=0.1)


@pytest.mark.parametrize(
    ("offers", "words"),
    [
        (["NTLM"], "^Unsupported proxy login.*wants NTLM authentication"),
        (["Negotiate", "ntlm"], "wants NTLM or Negotiate"),
        (['Digest realm="a, Basic b", basic = 1'], "wants Digest"),
        (["s3cret"], "wants another kind"),
        (["NTLM", 'Basic realm="x"'], "^Wrong proxy password"),
        (['Negotiate, BASIC realm="x"'], "^Wrong proxy password"),
    ],
)
def test_the_login_that_a_proxy_wants_is_named(offers, words):
    fields = "".join(f"Proxy-Authenticate: {offer}\r\n" for offer in offers)
    with proxied("http", pieces=[b"HTTP/1.1 407 No\r\n", f"{fields}\r\n".encode()]) as (proxy, _):
        failure(SettingsError, words, f"http://ann:{PASSWORD}@{proxy}")


@pytest.mark.parametrize(
    ("variable", "scheme", "kind"),
    [("HTTPS_PROXY", "http://", "http"), ("https_proxy", "", "http"), ("HTTPS_PROXY", "socks5h://", "socks5")],
)
def test_the_environment_names_the_proxy(variable, scheme, kind, monkeypatch):
    with proxied(kind) as (proxy, _):
        monkeypatch.setenv(variable, scheme + proxy)
        with client(COORDINATOR) as dialler:
            dialler.connect(20)
            assert echoes(dialler)
        failure(SettingsError, "^Proxy refuses.*HTTPS_PROXY.*NO_PROXY", None, "coordinator.invalid:444")


def test_the_option_wins_over_both_variables(monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "https://ann:s3cret@127.0.0.1:1")
    failure(SettingsError, "not written as.*HTTPS_PROXY", None)
    monkeypatch.setenv("NO_PROXY", "*")
    with proxied("http") as (proxy, _), client(COORDINATOR, proxy=f"http://{proxy}") as dialler:
        dialler.connect(20)


@pytest.mark.parametrize(
    ("target", "no_proxy", "is_direct"),
    [
        *((host, "", True) for host in ("127.0.0.1", "127.8.9.1", "LOCALHOST.", "a.localhost", "[::1]", "0.0.0.0")),
        ("[::ffff:7f00:1]", "", True),
        ("127.example", "", False),
        ("lead.uni.example", "*", True),
        ("lead.uni.example", "other.example, .uni.example", True),
        ("lead.uni.example", "*.UNI.example", True),
        ("lead.uni.example:443", "uni.example:443", True),
        ("lead.uni.example:444", "uni.example:443", False),
        ("lead.muni.example", "uni.example,,.", False),
        ("192.0.2.7", "192.0.2.0/24", True),
        ("192.0.2.7", "192.0.2.70,192.0.3.0/24", False),
        ("[2001:db8::1]:443", "[2001:db8::1]:443", True),
        ("[2001:db8::1]", "2001:db8::/32", True),
    ],
)
def test_this_machine_and_no_proxy_are_reached_directly(target, no_proxy, is_direct, monkeypatch):
    """Nothing is dialled here."""
    monkeypatch.setenv("HTTPS_PROXY", "http://127.0.0.1:1")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    assert (Proxy.from_environment(Address.parse(target)) is None) == is_direct
