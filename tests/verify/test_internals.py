"""Hypothesis's private names still do what we use them for."""

import importlib
import sys

from hypothesis import strategies as st

from rntk_verify.verify.search.exploration import examples_of, explore, redrawn
from rntk_verify.verify.search.internals import current_choices


def test_constants_of_local_source_do_not_reach_the_examples(tmp_path, monkeypatch):
    before = examples_of(st.integers(0, 10**9), 300)
    (tmp_path / "magic.py").write_text(f"NUMBERS = {list(range(987_654_001, 987_654_400))}")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "magic", importlib.import_module("magic"))
    assert examples_of(st.integers(0, 10**9), 300) == before


def test_choices_draw_their_example_again():
    strategy, seen = st.tuples(st.floats(0, 1), st.lists(st.integers())), []
    explore(strategy, lambda example: seen.append((example, current_choices())), 20, seed=0)
    assert [redrawn(strategy, choices) for _, choices in seen] == [[example] for example, _ in seen]
