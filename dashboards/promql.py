"""The queries behind the panels. They read raw metrics, so they work without the alert rules."""

from dataclasses import dataclass

from agent_otel.telemetry.catalog import START_TIME, Metric

CHOSEN = 'job=~"$service", gen_ai_agent_name=~"$agent"'


@dataclass(frozen=True)
class Window:
    duration: str
    seconds: str


RANGE = Window("$__range", "$__range_s")
# Consecutive steps do not overlap, so the bars of a graph add up to the total.
STEP = Window("$__interval", "$__interval_ms / 1000")


def series(metric: Metric, suffix: str = "", where: str = "") -> str:
    return f"{metric.prometheus_name}{suffix}{{{CHOSEN}{where and ', '}{where}}}"


def count(counters: str | list[str], window: Window, by: str = "") -> str:
    """What a counter gained in the window, or several that have no label set in common."""
    counters = [counters] if isinstance(counters, str) else counters
    gains = "\n  or ".join(_gain(counter, window) for counter in counters)
    return f"sum by ({by}) (\n  {gains}\n)"


def _gain(counter: str, window: Window) -> str:
    # increase() extrapolates, and misses what a series was born with: all of a short script's work.
    # So take the last value less the one before the window, or less 0 for a series born within it.
    # increase() is left with resets, and with old processes that have only just come into view.
    span = window.duration
    start = f'{START_TIME.prometheus_name}{{job=~"$service"}}'
    return f"""last_over_time({counter}[{span}]) - (
    last_over_time({counter}[5m] offset {span})
    or 0 * last_over_time({counter}[{span}]) unless on (job, instance) (
      min_over_time({start}[{span}]) < time() - {window.seconds} - 120
      unless last_over_time({start}[5m] offset {span})
    )
  ) >= 0 unless resets({counter}[{span}]) > 0
  or increase({counter}[{span}])"""


def ratio(part: str, whole: str | list[str], window: Window, by: str = "") -> str:
    """0 where the part has no series yet, and nothing where the whole is 0."""
    total = count(whole, window, by)
    return f"({count(part, window, by)} or 0 * {total}) / ({total} > 0)"


def mean(histogram: Metric, window: Window, by: str) -> str:
    total = count(series(histogram, "_sum"), window, by)
    return f"{total} / ({count(series(histogram, '_count'), window, by)} > 0)"


def quantile(q: float, histogram: Metric, window: Window, by: str = "") -> str:
    buckets = count(series(histogram, "_bucket"), window, f"le{by and ', '}{by}")
    return f"histogram_quantile({q}, {buckets}) >= 0"  # drops the NaN of an idle window


def or_zero(query: str, by: str = "") -> str:
    """Reads 0, under the name "none", where Grafana would say "No data"."""
    zero = "vector(0)"
    if by:
        zero = f'label_replace({zero}, "{by.split(",")[0]}", "none", "", "")'
    return f"({query})\nor on () {zero}"
