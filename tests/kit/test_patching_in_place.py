"""A function that programs import by name is patched in place, so that every reference sees it."""

import functools
import inspect

from agent_otel.kit import Patches, Seam


async def count(start=1, *, stop=3):
    for number in range(start, stop):
        yield number


def doubling(original):
    async def doubled(*args, **kwargs):
        async for number in original(*args, **kwargs):
            yield 2 * number

    return doubled


async def test_a_reference_taken_earlier_calls_the_wrapper_until_it_is_undone():
    earlier, signature, patches = count, inspect.signature(count), Patches()
    seam = Seam(f"{__name__}:count", doubling, in_place=True)
    assert seam.resolve()
    seam.install(patches)

    assert [number async for number in earlier()] == [2, 4]
    assert [number async for number in earlier(2, stop=4)] == [4, 6]
    assert (inspect.signature(earlier), inspect.isasyncgenfunction(earlier)) == (signature, True)

    patches.undo()
    assert [number async for number in earlier()] == [1, 2]
    assert vars(earlier) == {}


def adding(amount):
    def add(number):
        return number + amount

    async def add_later(number):
        return number + amount

    return add, add_later


add, add_later = adding(1)


async def test_closures_and_coroutine_functions_keep_their_kind_and_are_wrapped_once():
    patches = Patches()
    for name in ("add", "add", "add_later"):
        seam = Seam(f"{__name__}:{name}", lambda old: lambda n: old(10 * n), in_place=True)
        assert seam.resolve()
        seam.install(patches)

    assert (add(1), await add_later(1), inspect.iscoroutinefunction(add_later)) == (11, 11, True)
    patches.undo()
    assert (add(1), await add_later(1)) == (2, 2)


def test_another_librarys_wrapper_is_looked_through():
    patches = Patches()
    patches.patch_in_place(functools.singledispatch(add), lambda old: lambda n: 0)
    assert add(1) == 0
    patches.undo()


def numbers():
    yield 1


def test_a_function_whose_code_cannot_be_replaced_is_a_missing_seam():
    for path in (f"{__name__}:numbers", "math:sqrt"):
        assert not Seam(path, doubling, in_place=True).resolve()
