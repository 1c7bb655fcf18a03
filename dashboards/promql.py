"""The queries behind the panels. They read what alerts/rules.yml records."""

CHOSEN = 'job=~"$service", deployment_environment_name=~"$environment", gen_ai_agent_name=~"$agent"'

RANGE = "$__range"
# Consecutive steps do not overlap, so the bars of a graph add up to the total.
STEP = "$__interval"


def new(of: str, where: str = "", record: str = "agent_otel:new") -> str:
    """The series of what a kind of total, or `one|another`, gained at each evaluation."""
    return f'{record}{{of={"~" * ("|" in of)}"{of}", {where}{where and ", "}{CHOSEN}}}'


def labelled(of: str) -> str:
    return new(of, record="agent_otel:new:by_label")


def durations(of: str) -> str:
    return new(of, record="agent_otel:new:durations")


def live(of: str) -> str:
    return new(of, record="agent_otel:live")


def count(series: str, window: str, by: str = "") -> str:
    return f"sum by ({by}) (sum_over_time({series}[{window}]))"


def ratio(part: str, whole: str, window: str, by: str = "") -> str:
    """Nothing where the part has no series yet, or the whole is 0."""
    return f"{count(part, window, by)}\n/ ({count(whole, window, by)} > 0)"


def quantile(q: float, buckets: str, window: str, by: str) -> str:
    return f"histogram_quantile({q}, {count(buckets, window, f'le, {by}')}) >= 0"  # drops idle NaNs


def exemplars(histogram: str) -> str:
    """Grafana asks for the exemplars of what a query selects. The offset spares it the samples."""
    # Merged deltas have theirs on copies: see collector-config.yaml.
    return " or ".join(
        f"{prefix}{histogram}_bucket{{{CHOSEN}}} offset 10y" for prefix in ("", "exemplars_")
    )


def or_zero(query: str, by: str = "") -> str:
    """Reads 0, under the name "none", where Grafana would say "No data"."""
    zero = "vector(0)"
    if by and not by.startswith("$"):  # A variable may be empty.
        zero = f'label_replace({zero}, "{by.split(",")[0]}", "none", "", "")'
    return f"{query}\nor on () {zero}"
