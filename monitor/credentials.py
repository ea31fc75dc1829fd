"""Presenting credentials: a TLS certificate, and HTTP requests that keep a secret to one host."""

import base64
import ssl
from typing import Any
from urllib.request import HTTPRedirectHandler

from monitor.errors import InputError


class NoRedirects(HTTPRedirectHandler):
    """urllib would send the credentials on to wherever a redirect points."""

    def redirect_request(self, *_: Any) -> None:
        return None


def basic_auth(username: str, password: str) -> str:
    """The value of an Authorization header."""
    return "Basic " + base64.b64encode(f"{username}:{password}".encode()).decode()


def load_certificate(
    context: ssl.SSLContext, cert_file: str, key_file: str | None, names: str, password: str = ""
) -> None:
    """`names` are the settings to blame. Their values are not shown: one may be a pasted key."""
    try:
        # With no password at all, OpenSSL would ask for one at the terminal.
        context.load_cert_chain(cert_file, key_file, password)
    except (ssl.SSLError, ValueError):
        key = "key, which the password opens" if password else "key, which needs no password"
        raise InputError(f"{names} must be a PEM certificate and its {key}") from None
    except OSError as error:
        raise InputError(f"{names} must be readable files ({error.strerror})") from None
