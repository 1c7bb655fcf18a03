"""Replaces functions with wrappers, and puts them back."""

from __future__ import annotations

import functools
import inspect
import threading
import weakref
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any, Final, TypeAlias

# Takes the original function, and returns the one to put in its place.
Wrap: TypeAlias = Callable[[Any], Any]
ClassTest: TypeAlias = Callable[[type], bool]

attach_lock: Final = threading.RLock()

_ABSENT: Final = object()
_REPLACED: Final = "_agent_otel_replaced"
# This code runs with the patched function's globals, so it must use none.
_FORWARD: Final = """
def make({cells}):
    {kind}def forward(*args, _agent_otel_wrapper, **kwargs):
        if False:
            ({cells})
        {body}
    return forward
"""
_FORWARD_ITEMS: Final = """items = _agent_otel_wrapper(*args, **kwargs)
        try:
            async for item in items:
                yield item
        finally:
            await items.aclose()"""


class Patches:
    """One adapter's patches. They stay for as long as any agent is attached."""

    def __init__(self) -> None:
        self.is_active = False
        self._undo: list[Callable[[], object]] = []
        self._bases: set[tuple[type, str]] = set()
        # For each `patch_once`: its owner and its wrapper, both held weakly.
        self._found: dict[tuple[int, str], tuple[Callable[[], Any], Callable[[], Any]]] = {}
        # Wrappers that `undo` had to leave: the owner's id, the name and what each replaced.
        self._left: weakref.WeakKeyDictionary[Any, tuple[int, str, Any]] = (
            weakref.WeakKeyDictionary()
        )

    def patch(self, owner: Any, name: str, wrap: Wrap) -> None:
        """Replace a function of an instance, a class or a module with `wrap(original)`.

        For a property, that is its getter.
        """
        self.on_undo(functools.partial(self._remove, owner, name, *self._add(owner, name, wrap)))

    def _add(self, owner: Any, name: str, wrap: Wrap) -> tuple[Any, Any]:
        """Returns the wrapper, and what it replaced. One that `_remove` left is used again."""
        own = vars(owner).get(name, _ABSENT)
        for wrapper, (owner_id, its_name, replaced) in list(self._left.items()):
            if (owner_id, its_name) == (id(owner), name) and _wraps(own, wrapper):
                del self._left[wrapper]
                return wrapper, replaced
        _put(owner, name, wrapper := _wrapper(owner, name, wrap))
        return wrapper, own

    def _remove(self, owner: Any, name: str, wrapper: Any, replaced: Any) -> None:
        """A library that wrapped it after us keeps its wrapper, with ours idle inside."""
        if vars(owner).get(name) is wrapper:
            _put(owner, name, replaced)
        elif inspect.isfunction(wrapper):
            self._left[wrapper] = (id(owner), name, replaced)

    def patch_in_place(self, function: Any, wrap: Wrap) -> None:
        """Replace the code of a function that programs import by name.

        `patch` would miss the references that they hold already, and so their guards.
        """
        function = _without_others_wrappers(function)
        code, keywords = function.__code__, function.__kwdefaults__
        if "_agent_otel_wrapper" in (keywords or ()):  # It has two names.
            return
        original = FunctionType(
            code, function.__globals__, None, function.__defaults__, function.__closure__
        )
        original.__kwdefaults__ = keywords
        function.__signature__ = inspect.signature(function)
        function.__kwdefaults__ = {**(keywords or {}), "_agent_otel_wrapper": wrap(original)}
        function.__code__ = _forwarding_code(function)

        def restore() -> None:
            function.__code__, function.__kwdefaults__ = code, keywords
            del function.__signature__

        self._undo.append(restore)

    def patch_once(self, owner: Any, name: str, wrap: Wrap) -> None:
        """As `patch`, for a method whose owner is found during a run. Repeats do nothing.

        The owner is not kept alive, as a server may make one for each request.
        """
        key = (id(owner), name)
        if key in self._found:
            return
        with attach_lock:
            if self.is_active and key not in self._found:
                wrapper, replaced = self._add(owner, name, wrap)
                vars(wrapper)[_REPLACED] = replaced
                self._found[key] = (
                    _weakly(owner, lambda _: self._found.pop(key, None)),
                    _weakly(wrapper),
                )

    def patch_class_of(
        self, value: object, name: str, wrap: Wrap, only: ClassTest | None = None
    ) -> None:
        """As `patch_once`, on whichever class defines this method of `value`."""
        kinds = (value if isinstance(value, type) else type(value)).__mro__
        owner = next((kind for kind in kinds if name in vars(kind)), None)
        if owner is None or not inspect.isfunction(vars(owner)[name]):
            return
        if only is None or only(owner):
            self.patch_once(owner, name, wrap)

    def patch_subclasses(
        self, base: type, name: str, wrap: Wrap, only: ClassTest | None = None
    ) -> None:
        """As `patch_class_of`, for `base` and all its subclasses, including later ones.

        `only` chooses among the classes that define the method.
        """
        if (base, name) not in self._bases:
            with attach_lock:
                if self.is_active and (base, name) not in self._bases:
                    self._patch_subclasses(base, name, wrap, only)
                    self._bases.add((base, name))

    def _patch_subclasses(self, base: type, name: str, wrap: Wrap, only: ClassTest | None) -> None:
        own = vars(base).get("__init_subclass__", _ABSENT)

        def init_subclass(kind: Any, /, **options: Any) -> None:
            if own is _ABSENT:
                super(base, kind).__init_subclass__(**options)  # type: ignore[arg-type]
            else:
                own.__get__(None, kind)(**options)
            self.patch_class_of(kind, name, wrap, only)

        _put(base, "__init_subclass__", method := classmethod(init_subclass))
        self.on_undo(functools.partial(self._remove, base, "__init_subclass__", method, own))
        kinds = [base]
        while kinds:
            self.patch_class_of(kind := kinds.pop(), name, wrap, only)
            kinds += type.__subclasses__(kind)

    def on_undo(self, undo: Callable[[], object]) -> None:
        self._undo.append(undo)

    def undo(self) -> None:
        self.is_active = False
        self._bases.clear()
        while self._found:
            (_, name), (held_owner, held_wrapper) = self._found.popitem()
            owner, wrapper = held_owner(), held_wrapper()
            if owner is not None and wrapper is not None:
                self._remove(owner, name, wrapper, vars(wrapper)[_REPLACED])
        while self._undo:
            self._undo.pop()()


class _ClassMethod:
    """Wraps a class method once it is bound, so that a subclass still passes itself as `cls`."""

    def __init__(self, method: Any, wrap: Wrap, owner: type, wrapper: Any) -> None:
        self._method, self._wrap, self._owner, self._wrapper = method, wrap, owner, wrapper

    def __get__(self, instance: object, kind: type) -> Any:
        if kind is self._owner:
            return self._wrapper
        bound = self._method.__get__(None, kind)
        return functools.update_wrapper(self._wrap(bound), bound)


def can_patch_in_place(function: Any) -> bool:
    function = _without_others_wrappers(function)
    return type(function) is FunctionType and not inspect.isgeneratorfunction(function)


def _without_others_wrappers(function: Any) -> Any:
    """The function as its own package defines it, with that package's decorators."""
    package = _package_of(inspect.unwrap(function))
    return inspect.unwrap(function, stop=lambda each: _package_of(each) == package)


def _package_of(function: Any) -> str | None:
    is_plain = type(function) is FunctionType
    return function.__globals__.get("__name__", "").partition(".")[0] if is_plain else None


def _forwarding_code(function: FunctionType) -> CodeType:
    """Code that calls the wrapper. Python wants it to have as many free variables as the old."""
    kind = "async " if inspect.iscoroutinefunction(function) else ""
    body = f"return {kind and 'await '}_agent_otel_wrapper(*args, **kwargs)"
    if inspect.isasyncgenfunction(function):
        kind, body = "async ", _FORWARD_ITEMS
    cells = ", ".join(f"cell_{number}" for number in range(len(function.__closure__ or ())))
    scope: dict[str, Any] = {}
    source = _FORWARD.format(kind=kind, cells=cells, body=body)
    exec(compile(source, "<agent-otel>", "exec"), scope)
    code: CodeType = scope["make"](*function.__closure__ or ()).__code__
    return code.replace(co_name=function.__code__.co_name)


def _wrapper(owner: Any, name: str, wrap: Wrap) -> Any:
    found = getattr(owner, name)
    original: Any = found.fget if isinstance(found, property) else found
    own = vars(owner).get(name, _ABSENT)
    wrapper: Any = functools.update_wrapper(wrap(original), original)
    if isinstance(own, classmethod):
        wrapper = _ClassMethod(own, wrap, owner, wrapper)
    wrapper = staticmethod(wrapper) if isinstance(own, staticmethod) else wrapper
    return found.getter(wrapper) if isinstance(found, property) else wrapper


def _wraps(outer: Any, inner: Any) -> bool:
    """By `__wrapped__`, or, for a wrapper made without `functools.wraps`, by its closure."""
    last = inspect.unwrap(outer, stop=lambda function: function is inner)
    if last is inner or not inspect.isfunction(last):
        return last is inner
    return any(value is inner for value in inspect.getclosurevars(last).nonlocals.values())


def _weakly(value: Any, on_free: Callable[[Any], object] | None = None) -> Callable[[], Any]:
    return weakref.ref(value, on_free) if type(value).__weakrefoffset__ else lambda: value


def _put(owner: Any, name: str, value: Any) -> None:
    # An instance's own dictionary, because validating models refuse names that are not fields.
    if isinstance(owner, type):
        delattr(owner, name) if value is _ABSENT else setattr(owner, name, value)
    elif value is _ABSENT:
        del vars(owner)[name]
    else:
        vars(owner)[name] = value
