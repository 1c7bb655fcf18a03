"""What a scripted model says, turn by turn, and a record of what it was asked.

    model = ScriptedModel()
    script = model.script(Use(Call("add", a=1, b=2)), Say("3"))
    agent.run(script.prompt)

The prompt holds a marker that names the script, so any number of runs can share one model.
"""

import itertools
import re
import threading
from dataclasses import dataclass, field, replace

REQUEST_MODEL = "gpt-4o-mini"
RESPONSE_MODEL = "gpt-4o-mini-2024-07-18"
LONGEST_HANG = 120

_MARKER = re.compile(r"script-(\d+)-")


@dataclass(frozen=True)
class Tokens:
    """Input includes cached; output includes reasoning."""

    input: int = 0
    output: int = 0
    cached: int = 0
    reasoning: int = 0

    def __add__(self, other):
        return Tokens(
            self.input + other.input,
            self.output + other.output,
            self.cached + other.cached,
            self.reasoning + other.reasoning,
        )


class Call:
    """One tool call that the model asks for. The script gives it an id."""

    def __init__(self, name, /, **args):
        self.name, self.args, self.id = name, args, None


@dataclass(frozen=True)
class Reply:
    text: str | None = None
    calls: tuple[Call, ...] = ()
    tokens: Tokens | None = None
    stall: bool = False
    breaks: bool = False
    """A stream's connection is lost before its last chunk."""
    id: str = ""
    extra: dict = field(default_factory=dict)
    """Fields of the response, in its wire format, that replace or add to the usual ones."""


@dataclass(frozen=True)
class Fail:
    """An HTTP error, for this request and every later one, so that retries fail too."""

    status: int = 400
    message: str = "the scripted model failed"
    once: bool = False
    """The next request gets the next turn instead."""


def Say(text, *, tokens=None, extra=None):
    return Reply(text=text, tokens=tokens, extra=extra or {})


def Use(*calls, tokens=None):
    return Reply(calls=calls, tokens=tokens)


def Hang(text="a late answer"):
    """Wait for `Script.release()`: after the first chunks if streamed, else before answering."""
    return Reply(text=text, stall=True)


@dataclass
class Script:
    number: int
    turns: list
    requests: list[str] = field(default_factory=list)
    """The body of each request, in order."""
    served: list[Tokens] = field(default_factory=list)
    """The usage of each reply handed out, in order."""
    hanging: threading.Event = field(default_factory=threading.Event)
    released: threading.Event = field(default_factory=threading.Event)

    @property
    def prompt(self):
        return f"Follow script-{self.number}-now."

    @property
    def total(self):
        return sum(self.served, Tokens())

    @property
    def finished(self):
        return len(self.served) == len(self.turns)

    def told(self, text):
        """Whether any request held `text`. Requests are JSON: avoid quotes and non-ASCII."""
        return any(text in request for request in self.requests)

    def hang(self):
        self.hanging.set()
        self.released.wait(LONGEST_HANG)

    def release(self):
        self.released.set()

    def _next(self, request):
        self.requests.append(request)
        if self.finished:
            return Fail(message=f"script {self.number} has no turn left")
        turn = self.turns[len(self.served)]
        if isinstance(turn, Reply):
            self.served.append(turn.tokens)
        elif turn.once:
            del self.turns[len(self.served)]
        return turn


class ScriptedModel:
    """Hands out each script's turns in order. Safe to call from many threads."""

    def __init__(self):
        self._scripts = {}
        self._numbers = itertools.count(1)
        self._lock = threading.Lock()

    def script(self, *turns):
        """Register a script. A reply without `tokens` gets counts that differ from turn to turn."""
        number = next(self._numbers)
        turns = [_completed(turn, number, index) for index, turn in enumerate(turns)]
        self._scripts[number] = Script(number, turns)
        return self._scripts[number]

    def find(self, request):
        """The last script named in the request that has turns left, else the first named.

        A request also names finished scripts: those of earlier runs and of sub-agents.
        """
        named = [self._scripts[int(number)] for number in _MARKER.findall(request)]
        if not named:
            raise LookupError(f"no script's prompt is in this request: {request[:500]}")
        return next((script for script in reversed(named) if not script.finished), named[0])

    def answer(self, request):
        """Return `(script, turn)`. For a reply with `stall`, the caller calls `script.hang()`."""
        with self._lock:
            script = self.find(request)
            return script, script._next(request)

    def release_all(self):
        for script in list(self._scripts.values()):
            script.release()


def _completed(turn, number, index):
    if not isinstance(turn, Reply):
        return turn
    calls = tuple(Call(call.name, **call.args) for call in turn.calls)
    for position, call in enumerate(calls):
        call.id = f"call_{number}_{index}_{position}"
    tokens = turn.tokens or Tokens(110 + 70 * index, 23 + 6 * index, 32 + 16 * index, 4 + index)
    return replace(turn, calls=calls, tokens=tokens, id=f"reply_{number}_{index}")
