"""Operations and the hooks that watch and steer them.

Standard library only, but for `imports.py`, which loads wrapt when it has a package to watch for.

Attributes with a leading underscore are private to the package, not to their class: telemetry,
policies and adapters read them, and users must not.
"""
