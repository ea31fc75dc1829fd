"""Tokens for SASL OAUTHBEARER: from a file, or by OAuth 2's client-credentials grant."""

import http.client
import time
import urllib.error
import urllib.request
from pathlib import Path
from typing import Any
from urllib.parse import quote_plus, urlencode, urlsplit

import msgspec
from kafka.net.sasl.oauth import AbstractTokenProvider

from monitor.config.schema import OAuthSettings
from monitor.credentials import NoRedirects, basic_auth
from monitor.errors import InputError

_TIMEOUT = 10  # seconds
_MAX_ANSWER = 2**20
_RETRY_AFTER = 5  # seconds for which a failure stands, so that retries do not flood the server
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


class TokenError(Exception):
    """No token can be had. The message holds no secret."""


class _Grant(msgspec.Struct):
    access_token: str
    expires_in: float = 60


class _TokenProvider(AbstractTokenProvider):  # type: ignore[misc]
    def __init__(self, settings: OAuthSettings) -> None:
        self._settings = settings
        self._answer: str | TokenError = ""
        self._good_until = 0.0

    def extensions(self) -> dict[str, str]:
        return self._settings.extensions

    def token(self) -> str:
        if self._settings.token_file:
            return _read(self._settings.token_file)
        if time.monotonic() >= self._good_until:
            try:
                grant = self._ask()
                # Half its life, so that a session opened with it has some time to run.
                self._answer = grant.access_token
                keep_seconds = grant.expires_in / 2
            except TokenError as error:
                self._answer = error
                keep_seconds = _RETRY_AFTER
            self._good_until = time.monotonic() + keep_seconds
        if isinstance(self._answer, TokenError):
            raise TokenError(*self._answer.args)
        return self._answer

    def _ask(self) -> _Grant:
        settings = self._settings
        form = {"grant_type": "client_credentials"}
        if settings.scope:
            form["scope"] = settings.scope
        login = quote_plus(settings.client_id or ""), quote_plus(settings.client_secret or "")
        headers = {"Authorization": basic_auth(*login)}
        request = urllib.request.Request(str(settings.token_url), urlencode(form).encode(), headers)
        # Plain HTTP is allowed because it stays on this machine, so it must not go to a proxy.
        proxies = urllib.request.ProxyHandler({} if request.type == "http" else None)
        opener = urllib.request.build_opener(NoRedirects, proxies)
        try:
            with opener.open(request, None, _TIMEOUT) as answer:
                return msgspec.json.decode(answer.read(_MAX_ANSWER), type=_Grant, strict=False)
        except urllib.error.HTTPError as error:
            error.close()
            fault = f"answered {error.code}; check the address, client_id, client_secret and scope"
        except OSError as error:
            fault = f"cannot be reached ({getattr(error, 'reason', type(error).__name__)})"
        except (msgspec.DecodeError, http.client.HTTPException, ValueError):
            fault = "did not answer with an access token"
        raise TokenError(f"kafka.oauth.token_url {fault}")


def _read(path: str) -> str:
    try:
        token = Path(path).read_text("ascii").strip()
    except OSError as error:
        raise TokenError(f"kafka.oauth.token_file cannot be read ({error.strerror})") from None
    except ValueError:
        token = ""
    if not token:
        raise TokenError("kafka.oauth.token_file does not hold a token")
    return token


def token_provider(settings: OAuthSettings) -> Any:
    """Check the settings without using the network."""
    if bool(settings.token_file) == bool(settings.token_url):
        raise InputError("kafka.oauth needs either token_file or token_url")
    if settings.token_file:
        try:
            _read(settings.token_file)
        except TokenError as error:
            raise InputError(str(error)) from None
        return _TokenProvider(settings)
    if not (settings.client_id and settings.client_secret):
        raise InputError("kafka.oauth.token_url needs client_id and client_secret")
    try:
        url = urlsplit(str(settings.token_url))
        private = url.scheme == "https" or (url.scheme == "http" and url.hostname in _LOOPBACK)
        valid = private and url.hostname and url.port != 0 and url.username is None
    except ValueError:
        valid = False
    if not valid:
        raise InputError(
            "kafka.oauth.token_url must be https://HOST/PATH (http only on this machine)"
        )
    return _TokenProvider(settings)
