"""The pages that we write. Whatever a user or a stranger named stays text in them."""

import re
from pathlib import Path
from typing import Any

import jinja2

from ..display import as_text


def render(template: str, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=jinja2.select_autoescape(["html"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["text"] = as_text
    environment.filters["markdown"] = lambda value: re.sub(r"([\\`*_\[\]<>|&!#~$])", r"\\\1", as_text(value))
    return environment.get_template(template).render(**values)
