"""What model calls and embeddings share: tokens and cost, over attempts and requests."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any, Final

from .. import diagnostics, outcomes
from ..lifecycle.phases import LAZY_RESULTS
from ..responses.bills import PLAIN, Charge
from ..responses.reader import ResponseReader, is_whole_response
from ..usage import NO_USAGE, UNPRICED_INPUT, Usage, add_known, unpriced_cost
from . import repeats, unbound
from .base import Operation, totals_lock

_NOT_RESPONSES: Final = (str, *LAZY_RESULTS)
FINISH_REASONS: Final = "gen_ai.response.finish_reasons"
RESPONSE_ID: Final = "gen_ai.response.id"

# Set by `agent_otel.pricing`, to its `cost`: dollars for a usage on a call's model, or None.
pricer: Callable[..., float | None] | None = None


class ProviderCall(Operation):
    """A call that a provider bills. `name` is the model asked for.

    `usage` and `cost` add up over the attempts that an `around` hook makes, and over whole
    responses with different ids.
    """

    __slots__ = (
        "_earlier_cost",
        "_earlier_unpriced",
        "_earlier_usage",
        "_has_stated_cost",
        "_is_from_client",
        "_is_repeat",
        "_is_sending",
        "_joined",
        "_leaves_tokens",
        "_priced",
        "_reader",
        "_responses",
        "_stated_cost",
        "_usage",
        "provider",
        "response_model",
    )

    def __init__(
        self,
        name: str | None,
        provider: str | None,
        parent: Operation | None,
        attributes: Mapping[str, Any] | None,
    ) -> None:
        super().__init__("" if name is None else name, parent, attributes)
        self.provider = provider
        self.response_model: str | None = None
        self._usage = self._earlier_usage = self._earlier_unpriced = NO_USAGE
        self._stated_cost: float | None = None
        self._earlier_cost: float | None = None
        self._priced: tuple[Usage, str | None, float | None] | None = None
        self._reader: ResponseReader | None = None
        # The provider's own responses in this attempt. They outrank a framework's figures.
        self._responses: tuple[ResponseReader, ...] = ()
        # The responses to all requests made in the body, or None if we saw no request.
        self._joined: tuple[ResponseReader, ...] | None = None
        self._is_request = True
        self._is_sending = False  # Whether the body is running, rather than a hook.
        self._is_from_client = False  # Whether it was opened for a request of a provider's SDK.
        self._is_repeat = False  # Whether it only tells of a request that is counted already.
        self._leaves_tokens = False  # Whether its requests are calls of their own, beneath it.
        self._has_stated_cost = False

    @property
    def usage(self) -> Usage:
        earlier = self._earlier_usage
        return self._usage if earlier is NO_USAGE else earlier + self._usage

    @usage.setter
    def usage(self, usage: Usage | None) -> None:
        if usage is not None and not isinstance(usage, Usage):
            diagnostics.warn_once(
                "usage", f"agent-otel: ModelCall.usage takes a Usage, not a {type(usage).__name__}"
            )
            return
        self._usage = NO_USAGE if usage is None else usage

    @property
    def cost(self) -> float | None:
        """Dollars: what was assigned, else the price. None if any part of that is unknown."""
        if self._earlier_usage is NO_USAGE and self._earlier_cost is None:
            return self._attempt_cost()
        if self._earlier_unpriced and self._stated_cost is None:
            return None
        earlier, latest = self._earlier_cost, self._attempt_cost()
        if earlier is None or (latest is None and self._usage):
            return latest
        return earlier + (latest or 0)

    @cost.setter
    def cost(self, dollars: Any) -> None:
        try:
            amount = float(dollars)
        except (TypeError, ValueError, OverflowError):
            amount = math.nan
        self._stated_cost = amount if 0 <= amount < math.inf else None
        self._has_stated_cost = self._stated_cost is not None

    def record(self, response: Any) -> None:
        """Read a provider's response, or the next chunk of a stream."""
        try:
            if self._reader is not None and self._reader.read_text(response):
                self._note_chunk()
                return
            if self._reader is not None and self._reader.is_followed_by(response):
                self._set_attempt_aside()  # The body has asked again.
                self.output = None
            reader = self._reader = self._reader or ResponseReader()
            is_chunk = reader.read(response)
            # SDKs' stream helpers put events of their own between the chunks.
            is_whole = not is_chunk and (not reader.text_parts or is_whole_response(response))
        except Exception:  # Not a response at all, but some object whose attributes raise.
            return
        if is_chunk:
            self._note_chunk()
        elif is_whole and self.output is None:
            self.output = response
        self._report_usage(reader.usage or self._usage, reader.model)
        if reader.id:
            self.attributes[RESPONSE_ID] = reader.id
        if reader.finish_reasons:
            self.attributes[FINISH_REASONS] = reader.finish_reasons

    def _note_chunk(self) -> None:
        """A chunk of a streamed answer has come."""

    # Tokens

    def _report_usage(self, usage: Usage, model: str | None = None) -> None:
        """Set a framework's usage and model, where the provider's responses lack them."""
        responses, self._priced = self._responses, None
        if not (responses and any(reader.usage for reader in responses)):
            self._usage = usage
        if model and not (responses and responses[-1].model):
            self.response_model = model

    def _record_responses(self, responses: tuple[ResponseReader, ...]) -> None:
        """Set the provider's responses in this attempt, one reader for each."""
        self._responses, self._priced = responses, None
        if usages := [usage for reader in responses if (usage := reader.usage)]:
            self._usage = sum(usages, NO_USAGE)
        if responses and responses[-1].model:
            self.response_model = responses[-1].model

    def _reconcile(self) -> None:
        """The body is over, so count each of its requests once."""
        if self._joined is None or self._leaves_tokens:
            self._drop_if_repeated()
            return
        responses = self._joined
        if last := next(reversed(responses), None):
            self.response_model = self.response_model or last.model
            if last.id:
                self.attributes.setdefault(RESPONSE_ID, last.id)
        sent = sum((reader.usage or NO_USAGE for reader in responses), NO_USAGE)
        # The user's own figures stand, unless they leave out tokens that were billed.
        if (sent.total_tokens or 0) > (self.usage.total_tokens or 0):
            stated = self.cost if self._has_stated_cost else None
            self._earlier_usage = self._earlier_unpriced = NO_USAGE
            self._earlier_cost, self._stated_cost = None, stated
            self._record_responses(responses)

    def _drop_if_repeated(self) -> None:
        """For figures that are given after the request, which a client's own call has counted."""
        missed = None
        if not self._leaves_tokens:
            if self._is_from_client or (self._is_repeat and not self._usage):
                return
            counted = repeats.claim(self)
            if counted is None or (counted.usage == NO_USAGE and self._usage):
                return  # The second is the user's own count, for a stream that had none.
            missed = self._cost_beyond(counted)
            if not counted.is_in_a_run:  # This run's budget must not miss it.
                cost = self._attempt_cost()
                rest = cost and cost - (missed or 0)
                self._add_to_runs(self._usage, rest, self._unpriced_attempts())
            elif missed is not None and counted.unpriced:
                self._take_back_unpriced(counted.unpriced)
        self._usage, self._stated_cost, self._responses = NO_USAGE, missed, ()
        self._is_repeat = not self._earlier_usage

    def _cost_beyond(self, counted: repeats.Counted) -> float | None:
        """What the user's own cost or price adds to the cost that was counted."""
        if not counted.usage:
            return None
        if counted.cost is None:
            return self._attempt_cost()
        more = (self._stated_cost or 0) - counted.cost
        return more if more > 0 else None

    def _take_back_unpriced(self, usage: Usage) -> None:
        """These tokens turn out to have a cost, so budgets stop charging their high rate."""
        with totals_lock:
            for run in self._run._and_outer_runs() if self._run else ():
                run._unpriced = Usage(
                    (run._unpriced.input_tokens or 0) - (usage.input_tokens or 0),
                    (run._unpriced.output_tokens or 0) - (usage.output_tokens or 0),
                )

    # Cost

    def _readers(self) -> tuple[ResponseReader, ...]:
        own = () if self._reader is None else (self._reader,)
        return (
            self._responses
            if any(reader.usage for reader in self._responses)
            else (*self._responses, *own)
        )

    def _charges(self) -> list[Charge]:
        """This attempt's usage, request by request."""
        if not self._responses:
            if self._reader is None:
                return [Charge(self._usage, PLAIN)]
            if self._reader.bill.usage is self._usage:
                return self._reader.bill.charges()
        readers = self._readers()
        billed = [reader for reader in readers if reader.usage] or readers[-1:]
        charges = [
            Charge(usage, terms._replace(answered=terms.answered or reader.model))
            for reader in billed[:-1]
            for usage, terms in reader.bill.charges()
        ]
        last = billed[-1].bill.charges()
        if sum((usage for usage, _ in (*charges, *last)), NO_USAGE) != self._usage:
            return [Charge(self._usage, last[0].terms)]  # Other tokens have been assigned.
        return charges + last

    def _price(self, partly: bool = False) -> float | None:
        if pricer is None:
            return None
        total = 0.0
        try:
            for usage, terms in self._charges():
                if (dollars := pricer(self, usage, terms, partly)) is None and not partly:
                    return None
                total += dollars or 0
        except Exception as error:
            diagnostics.report_crash("pricing", error, self)
            return None
        return total

    def _attempt_cost(self) -> float | None:
        usage = self._usage
        if self._stated_cost is not None or pricer is None or usage is NO_USAGE:
            return self._stated_cost
        priced = self._priced
        if priced is None or priced[0] is not usage or priced[1] is not self.response_model:
            priced = self._priced = (usage, self.response_model, self._price())
        return priced[2]

    def _unpriced_usage(self) -> Usage:
        """The tokens that a budget charges at its high rate, for what `cost` leaves out."""
        unpriced = self._unpriced_attempts()
        if unpriced and self.cost is None:
            unpriced += _worth(add_known(self._earlier_cost, self._attempt_cost()) or 0)
        return unpriced

    def _unpriced_attempts(self) -> Usage:
        usage = self._usage
        if not usage or self._attempt_cost() is not None:
            return self._earlier_unpriced
        # Fees, or a costly model, may have cost more than these tokens do at the high rate.
        shortfall = (self._price(partly=True) or 0) - unpriced_cost(usage)
        return self._earlier_unpriced + usage + _worth(shortfall)

    # The lifecycle

    def _join(self) -> None:
        if self._run is None:
            unbound.warn_if_escaped(self)

    def _begin_attempt(self) -> None:
        if self._executed:
            self._set_attempt_aside()
        super()._begin_attempt()
        self._is_sending = True

    def _set_attempt_aside(self) -> None:
        if self._joined is None or self._leaves_tokens:
            self._drop_if_repeated()
        self._earlier_unpriced = self._unpriced_attempts()
        self._earlier_usage = self.usage
        self._earlier_cost = add_known(self._earlier_cost, self._attempt_cost())
        self._usage, self._stated_cost, self._reader, self._responses = NO_USAGE, None, None, ()

    def _count(self) -> None:
        if self._run is not None:
            with totals_lock:
                for run in self._run._and_outer_runs():
                    run._open_calls[self] = True

    def _take_result(self, result: Any) -> None:
        super()._take_result(result)
        self._is_sending = type(result) in LAZY_RESULTS
        is_unread = self._usage is NO_USAGE and self._reader is None
        if is_unread and result is not None and not issubclass(type(result), _NOT_RESPONSES):
            self.record(result)

    def _check_output(self) -> None:
        self._is_sending = False
        if self._chain.after:
            self._reconcile()

    def _read_ending(self, reader: ResponseReader) -> None:
        """Left until guards have run, because they do not judge a call that has failed."""
        if reader.finish_reasons:
            self.attributes.setdefault(FINISH_REASONS, reader.finish_reasons)
        if (failure := reader.failure) is None:
            return
        self.attributes[FINISH_REASONS] = reader.finish_reasons
        if self.outcome in (outcomes.OK, outcomes.CANCELLED):
            self.outcome, self.error = outcomes.ERROR, failure.message or "the response failed"
        if self.outcome == outcomes.ERROR and failure.code:
            self.attributes["error.type"] = failure.code

    def _settle(self) -> None:
        self._is_sending = False
        self._reconcile()
        if last := (self._responses[-1] if self._responses else self._reader):
            self._read_ending(last)
        if self._is_repeat and self._usage:
            self._is_repeat = False  # A later response in the same call was new.
        if self._is_from_client:
            repeats.note(self)
        if self._run is not None:
            self._add_to_runs(self.usage, self.cost, self._unpriced_usage())

    def _add_to_runs(self, usage: Usage, cost: float | None, unpriced: Usage) -> None:
        with totals_lock:
            for run in self._run._and_outer_runs() if self._run else ():
                if self._end_ns:
                    run._open_calls.pop(self, None)
                run._usage += usage
                run._unpriced += unpriced
                run._cost = add_known(run._cost, cost)


def _worth(dollars: float) -> Usage:
    """The unpriced tokens for which a budget charges this much."""
    return Usage(math.ceil(dollars * 1e6 / UNPRICED_INPUT)) if dollars > 0 else NO_USAGE
