from tests.reference.scripts import folder, scripted, seen  # noqa: F401
