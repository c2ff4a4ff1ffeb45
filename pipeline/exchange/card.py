"""What is said of a curriculum: on the card of a pack, and in a report."""

import re
from typing import Any

from ...datasets.contents import CurriculumManifest, Terms
from ...datasets.curriculum import Curriculum
from ...datasets.task import Task
from ..analysis.templating import render
from ..display import as_text

CARD = "README.md"
DEFAULT_LICENCE = "CC-BY-4.0"
# The Hugging Face Hub refuses a card whose licence is not on its list.
HUB_LICENCES = r"cc0-1\.0|cc-by(-nc)?(-sa|-nd)?-4\.0|mit|apache-2\.0|bsd-[23]-clause|a?gpl-3\.0|odc-by|odbl|pddl"


def terms_of(curriculum: Curriculum) -> tuple[Terms, ...]:
    """A pack of format 1 has its licence on its card alone."""
    manifest = curriculum.manifest
    if manifest.terms or not manifest.card:
        return manifest.terms
    found = re.search(
        r"^\| licence \| (.*) \|\s*$", curriculum.read(manifest.card).decode(errors="replace"), re.MULTILINE
    )
    return (Terms(licence=re.sub(r"\\(.)", r"\1", found[1])),) if found else ()


def with_terms(earlier: tuple[Terms, ...], licence: str | None, author: str | None) -> tuple[Terms, ...]:
    """What is not given stays as it was. What is changed is added, and never takes the earlier terms' place."""
    last = earlier[-1] if earlier else Terms(licence=DEFAULT_LICENCE)
    terms = Terms(licence=licence or last.licence, author=author or last.author)
    return earlier if earlier and terms == last else (*earlier, terms)


def task_facts(task: Task) -> dict[str, Any]:
    stacks = f", in stacks of {task.stack}" if task.stack > 1 else ", flattened" if task.flattened else ""
    return {
        "task": task.title,
        "observations": f"{' × '.join(map(str, task.obs_shape))}, {task.dtype}{stacks}",
        "actions": task.actions,
        "preprocessing": task.preprocessing,
    }


def labeller_facts(curriculum: Curriculum) -> dict[str, Any]:
    labeller = curriculum.labeller
    facts: dict[str, Any] = {"labeller": labeller.name, "gives": labeller.gives} if curriculum.has_labels else {}
    if labeller.trials:
        facts |= {
            "labeller_trials": labeller.trials,
            "labeller_score": labeller.score,
            "best_teacher_score": labeller.teacher_score,
            "labeller_updates": labeller.cost.updates,
            "labeller_seconds": labeller.cost.seconds,
        }
    return facts


def curriculum_facts(manifest: CurriculumManifest, terms: tuple[Terms, ...]) -> dict[str, Any]:
    labeller = manifest.labeller
    strongest = manifest.teachers[manifest.strongest]
    held = sum(window.size for window in manifest.windows)
    facts = task_facts(manifest.task)
    if digest := manifest.digest:
        facts["digest"] = f"{held:,} labelled states of {digest.of_steps:,} steps, chosen by {digest.choice}"
        facts["a trial student's score"] = f"{as_text(digest.trial_score)} in {digest.trial_games} games"
    else:
        facts["stages"] = f"{len(manifest.stages):,}, with a lead of {manifest.settings.get('lead')}"
        facts["windows"] = f"{len(manifest.windows):,}, holding {held:,} steps"
        facts["progress scores"] = bool(manifest.scores)
    facts["labels"] = False
    if manifest.windows[0].labels:
        facts["labels"] = (
            f"model-labelled: the {labeller.gives if labeller else 'values'} of {(labeller or strongest).name}"
        )
        facts["the labeller's score"] = (
            labeller.score if labeller and labeller.score is not None else strongest.strength
        )
        facts["the labeller's weights"] = manifest.weights is not None
    facts["size"] = f"{sum(file.size for file in manifest.files() if file != manifest.card):,} bytes of data"
    for index, one in enumerate(reversed(terms)):
        by = f", by {one.author}" if one.author else ""
        facts["licence" if not index else f"licence {index} {'packs' if index > 1 else 'pack'} before"] = (
            one.licence + by
        )
    return facts


def write_card(manifest: CurriculumManifest) -> bytes:
    licence = manifest.terms[-1].licence.lower()
    is_listed = re.fullmatch(HUB_LICENCES, licence)
    header = (
        {"license": licence}
        if is_listed
        else {"license": "other", "license_name": re.sub(r"[^a-z0-9.]+", "-", licence)}
    )
    about = {"task_categories": ["reinforcement-learning"], "tags": ["tutelage"], "viewer": False}
    return render(
        "card.md", header=header | about, manifest=manifest, facts=curriculum_facts(manifest, manifest.terms)
    ).encode()
