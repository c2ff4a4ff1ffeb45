"""A location as people type it: a path, or a URL whose password and query must never be shown."""

import re
from typing import NamedTuple
from urllib.parse import quote

import fsspec

from .errors import TutelageError

_HOST = r"(\[[0-9a-fA-F:.]+\]|[^/?#@:]*)(:\d*)?"
_NUMERIC_HOST = r"(localhost|[\d.]+|\[[0-9a-fA-F:.]+\]):\d+"
# What may stand unescaped in a URL's path or query. With % among them, what is already escaped stays as it is.
_SAFE = "%/?:@!$&'()*+,;=~"


class Url(NamedTuple):
    scheme: str
    credentials: str  # with its @, or empty
    place: str  # the host and the path
    query: str  # with its ?, or empty

    @property
    def shown(self) -> str:
        return f"{self.scheme}://{self.place}"

    def joined(self, path: str) -> str:
        """What the backend is given."""
        place = f"{self.place}/{path}".rstrip("/")
        if not self.scheme.startswith("http"):
            return f"{self.scheme}://{self.credentials}{place}{self.query}"
        host, slash, inside = place.partition("/")
        return f"{self.scheme}://{self.credentials}{host}{slash}{quote(inside + self.query, _SAFE)}"


def parse_url(text: str) -> Url | None:
    """None for a local path. No error quotes the text, which may hold a password."""
    if re.match(r"\s*[\w+.-]+::.*://", text):
        raise TutelageError("chained URLs, with `::` in them, are not supported; give the plain URL")
    found = re.fullmatch(r"\s*([A-Za-z][\w+.-]+):(//?)(.*?)\s*", text, re.DOTALL)
    if not found:
        return None
    scheme = found[1].lower()
    rest = found[3]
    if found[2] == "/":
        if scheme in fsspec.available_protocols():
            raise TutelageError(f"a URL starts with {scheme}://, with two slashes; in Python give it as a str")
        return None
    credentials, rest = _split_credentials(rest)
    rest = rest.partition("#")[0] if scheme.startswith("http") else rest
    place, mark, query = rest.partition("?")
    return Url(scheme, credentials, place.rstrip("/"), mark + query)


def _split_credentials(rest: str) -> tuple[str, str]:
    """A password may hold an unescaped /, # or ?, and a path or a query may hold an @."""
    authority = re.split(r"[/?#]", rest, maxsplit=1)[0]
    host = authority.rpartition("@")[2]
    if "@" not in rest[len(authority) :] or ":" not in authority or re.fullmatch(_NUMERIC_HOST, host):
        end = authority.rfind("@")
    elif not re.fullmatch(_HOST, authority) and rest.count("@") - authority.count("@") == 1 and host == authority:
        end = rest.rfind("@")
    else:
        raise TutelageError("cannot tell where this URL's password ends; write any other @ as %40, and / in it as %2F")
    if end < 0:
        return "", rest
    return quote(rest[:end], "%:") + "@", rest[end + 1 :]


def redacted(message: str) -> str:
    """Someone else's message, less the credentials and the query of any URL in it."""
    return re.sub(r"(://[^\s?]*)\?\S*", r"\1", re.sub(r"://\S*@", "://", message))
