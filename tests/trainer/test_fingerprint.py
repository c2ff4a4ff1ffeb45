"""Which edits to a script count as a change of its code."""

import pytest

from tutelage.trainer.fingerprint import code_of

SOURCE = """
class Task:
    size: int = 3

    def step(self, obs: list) -> float:
        return 2 * sum(obs[1:4]) + 0.5
"""


def defined(source):
    names = {"__name__": "__main__"}
    exec(source, names)
    return names["Task"]


@pytest.mark.parametrize("edit", [("= 3", "= 4"), ("2 *", "5 *"), ("1:4", "1:5"), ("1:4", "1:4:2"), ("0.5", "0.25")])
def test_an_edit_to_any_constant_is_seen(edit):
    assert code_of([defined(SOURCE.replace(*edit))]).hash != code_of([defined(SOURCE)]).hash


def test_reading_a_classs_annotations_is_no_change():
    task = defined(SOURCE)
    assert task.__annotations__ == {"size": int}
    assert code_of([task]).hash == code_of([defined(SOURCE)]).hash
