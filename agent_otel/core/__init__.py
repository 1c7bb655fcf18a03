"""The core: operations, and the hooks that watch and steer them.

It uses only the standard library, except that `runtime/imports.py` loads wrapt on demand. Names
with a leading underscore are private to this package. Other packages import `core.internal`.
"""
