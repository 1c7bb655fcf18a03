"""Makes an operation or a scope current for a `with` block. A generator's may span contexts."""

from __future__ import annotations

import contextlib
from contextvars import Token
from inspect import CO_ASYNC_GENERATOR, CO_GENERATOR
from types import FrameType
from typing import Any, Final, TypeAlias

from .. import context
from ..node import Node

# Our frame, the token of setting it, and the generator that holds the block, if any.
Block: TypeAlias = "tuple[context.Frame, Token[Any], FrameType | None]"

_YIELDS: Final = CO_GENERATOR | CO_ASYNC_GENERATOR
_CONTEXTLIB: Final = vars(contextlib)


def enter(op: Node, caller: FrameType) -> Block:
    return _held(*context.enter_with_token(op), caller)


def enter_scope(scope: Any, caller: FrameType) -> Block:
    return _held(*context.enter_scope(scope), caller)


def _held(frame: context.Frame, token: Token[Any], caller: FrameType) -> Block:
    generator = None
    if caller.f_code.co_flags & _YIELDS or caller.f_globals is _CONTEXTLIB:
        generator = _generator_of(caller)
        if generator is not None:
            context.generator_blocks.setdefault(generator, []).append(frame)
    return frame, token, generator


def leave(owner: Any, block: Block) -> None:
    frame, token, generator = block
    if generator is not None:
        if others := [each for each in context.generator_blocks[generator] if each is not frame]:
            context.generator_blocks[generator] = others
        else:
            del context.generator_blocks[generator]
    if not context.leave_where_entered(frame, token):
        context.leave(frame)
        owner._entry = frame, token


def is_suspended(block: Block) -> bool:
    """Whether a sync generator has yielded in it. An async one looks the same while it awaits."""
    generator = block[2]
    return bool(generator and generator.f_code.co_flags & CO_GENERATOR and not generator.f_back)


def _generator_of(caller: FrameType) -> FrameType | None:
    """The generator whose block this is, past any `ExitStack` or `@contextmanager`."""
    while (outer := caller.f_back) is not None and (
        caller.f_globals is _CONTEXTLIB or outer.f_globals is _CONTEXTLIB
    ):
        caller = outer
    return caller if caller.f_code.co_flags & _YIELDS else None
