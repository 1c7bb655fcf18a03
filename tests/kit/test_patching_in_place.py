"""A function that programs import by name is patched in place, so that every reference sees it."""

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


closure = doubling(count)


def test_a_function_whose_code_cannot_be_replaced_is_a_missing_seam():
    for name in ("closure", "doubling"):
        assert not Seam(f"{__name__}:{name}", doubling, in_place=True).resolve()
