"""The tools and scripts that the contract tests share."""

from tests.support.model_script import Call, Say, Use

ANSWER = "that is all done"


class Toolbox:
    """Plain functions for `Driver.build`. `ran` lists the bodies that ran, with their arguments."""

    def __init__(self):
        self.ran = ran = []

        def add(a: int, b: int) -> str:
            """Add two numbers."""
            ran.append(("add", a, b))
            return f"the sum is {a + b}"

        async def lookup(key: str) -> str:
            """Look up a key."""
            ran.append(("lookup", key))
            return f"the value of {key}"

        def explode(reason: str) -> str:
            """Always fail."""
            ran.append(("explode", reason))
            raise ValueError(reason)

        self.add, self.lookup, self.explode = add, lookup, explode
        self.all = [add, lookup, explode]


def workload(model):
    """Three model calls: two tools in one turn, then one that raises, then the answer."""
    return model.script(
        Use(Call("add", a=1, b=2), Call("lookup", key="colour")),
        Use(Call("explode", reason="out of order")),
        Say(ANSWER),
    )


def one_call(model, name, /, **args):
    return model.script(Use(Call(name, **args)), Say(ANSWER))


def endless(model):
    """More tool calls than any limit in these tests allows."""
    return model.script(*(Use(Call("add", a=turn, b=1)) for turn in range(12)), Say(ANSWER))
