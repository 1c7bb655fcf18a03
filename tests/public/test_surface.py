from pathlib import Path

from tests.public.surface import surface

RECORDED = set(Path(__file__).with_name("surface.txt").read_text().splitlines())


def test_nothing_public_is_removed_or_changed():
    """Only a new optional argument justifies editing a line of surface.txt."""
    assert sorted(RECORDED - set(surface())) == []


def test_nothing_becomes_public_by_accident():
    assert sorted(set(surface()) - RECORDED) == []
