"""The PromQL that several rules share."""

import re
from itertools import product
from pathlib import Path

AGENT = "job, deployment_environment_name, gen_ai_agent_name"
PROCESS = f"{AGENT}, instance"
# Labels that tell one Collector from another: our exporter's own, and Kubernetes' usual ones.
COLLECTOR = (
    "collector, pod, pod_name, kubernetes_pod_name, pod_template_hash, controller_revision_hash"
)
WITH_START = f"* on ({PROCESS}) group_left (started) agent_otel:process"

# What a threshold can be narrowed to, weightiest first.
_SCOPES = ("gen_ai_evaluation_name", "gen_ai_agent_name", "job", "deployment_environment_name")


def gains(total: str, settled: str) -> str:
    """What each series of `total` gained. `settled` is a few seconds over its group's interval."""
    known = f'{total}{{started!=""}}'
    # This window ends short of the series' own, or an old series might be taken for a new one.
    in_view = f"last_over_time(agent_otel:process[{280 - int(settled)}s] offset {settled}s)"
    return f"""# Seen lately: the rise. A fall is only an older copy, in another Collector.
clamp_min({known} - (
  max_over_time({known}[{280 + int(settled)}s] offset 1ms)
  # It may have been seen before its start time was.
  or last_over_time({total}{{started=""}}[5m] offset 1ms) {WITH_START}
), 0)
# Just born: all of it, unless its process is old and has only now come into view.
or {known} and on ({PROCESS}, started) (
  agent_otel:process:young or {in_view}
)"""


def gains_without_start(total: str) -> str:
    unknown = f'{total}{{started=""}}'
    before = f"last_over_time({unknown}[5m] offset 1ms)"
    return f"""# No start time: the rise, or else all of it, after a reset or at first sight.
{unknown} - {before} >= 0
or {unknown} < {before}
or {unknown} unless last_over_time({unknown}[1h] offset 1ms)"""


def each_threshold(*without_default: str) -> str:
    template = Path(__file__).with_name("template.yml").read_text()
    names = re.findall(r"^ *- record: agent_otel:threshold:(\w+)", template, re.MULTILINE)
    return "\n".join(
        f'or label_replace(agent_otel:agents, "threshold", "{name}", "", "")'
        for name in (*names, *without_default)
    )


def closest_threshold() -> str:
    matches = []
    for is_set in product((True, False), repeat=len(_SCOPES)):
        scopes = dict(zip(_SCOPES, is_set, strict=True))
        on = ", ".join(["threshold", *filter(scopes.get, scopes)])
        where = ", ".join(f'{label}{"!=" if scopes[label] else "="}""' for label in scopes)
        matches.append(
            f"agent_otel:limit:needed * on ({on})\n  group_left () agent_otel:thresholds{{{where}}}"
        )
    return "\nor ".join(matches)


def limit(name: str) -> str:
    """The right side of a comparison with each agent's own threshold."""
    return f'on ({AGENT}) group_left () agent_otel:limit{{threshold="{name}"}}'


def ratio(part: str, whole: str, threshold: str, *labels: str) -> str:
    by = ", ".join([AGENT, *labels])
    return f"""(
  sum by ({by}) (agent_otel:recent{{of="{part}"}})
  >= {limit("min_events")}
)
/ sum by ({by}) (agent_otel:recent{{of="{whole}"}})
> {limit(threshold)}"""
