"""`report`: one self-contained page, with each figure also saved as a PDF."""

import base64
import json
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from ...datasets.catalogue import open_published
from ...datasets.curriculum import Curriculum
from ...datasets.errors import TutelageError
from ...datasets.history import History
from ...datasets.store import Location, Store, as_store
from ...trainer.environments.maker import Naming
from ...trainer.environments.names import Environment
from ...trainer.user_code import NameOrCallable
from ..display import Outcome
from ..options import naming_of
from ..results import naming_in, network_in
from ..roots import open_root, root_of
from ..workspace import folder_name
from .comparison import COMPARISONS, STUDY
from .section import Section, Study
from .templating import render

# The names that figures are saved under. Any other file there is the user's.
OUR_FIGURES = r".+-(teachers|agreement|paths|student-(evaluations|levels)|stage-\d+-(scores|states))(-\d+)?\.pdf"


def report(
    path: Location | None = None,
    *,
    out: Location | None = None,
    root: Location | None = None,
    env: Environment | None = None,
    env_kwargs: dict[str, Any] | None = None,
    wrappers: Sequence[NameOrCallable] | None = None,
    network: NameOrCallable | None = None,
) -> Outcome:
    """On one stored thing, or on all in a folder. `env`, `wrappers` and `network` let it show a student playing."""
    store = open_root(root) if path is None else as_store(path)
    stored = open_published(store)
    is_folder = store.is_local and os.path.isdir(store.name)
    folder = Store(out) if out else store / "report" if is_folder else Store(f"{store.folder}-report")
    naming = naming_in(path, naming_of(env, env_kwargs, wrappers))
    return write_report(stored, folder, naming, network_in(path, network))


def write_report(
    stored: Sequence[History | Curriculum], folder: Store, naming: Naming, network: NameOrCallable | None
) -> Outcome:
    if folder.exists("index.html") and b"<title>Tutelage report" not in folder.fetch("index.html", 1000):
        raise TutelageError(f"{folder.name}/index.html is not an earlier report; choose another --out")
    by_task = defaultdict(list)
    for one in stored:
        by_task[folder_name(one.task)].append(one)
    studies = _studies(root_of(stored[0].store)) if stored else []
    sections = [Section(name, group, studies, naming, network) for name, group in by_task.items()]
    pdfs = {name: data for section in sections for name, data in section.pdfs.items()}
    for name in folder.list("figures"):
        if name not in pdfs and re.fullmatch(OUR_FIGURES, name):
            folder.delete(f"figures/{name}")
    for name, data in pdfs.items():
        folder.write(f"figures/{name}", data)
    folder.write("index.html", render("report.html", sections=sections, base64=base64.b64encode).encode())
    return Outcome([f"{folder.name}/index.html"], {"figures": len(pdfs)})


def _studies(root: Store | None) -> list[Study]:
    """What `compare` has left in the root, the largest last."""
    found = []
    for name in root.list(COMPARISONS) if root else ():
        assert root
        with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
            study = json.loads(root.fetch(f"{COMPARISONS}/{name}/{STUDY}", 2**24))
            found.append(Study(str(study["command"]), dict(study["arms"])))
    return sorted(found, key=lambda study: len(study.arms))
