"""The Go templates that several alerts' annotations share.

Names reach a query or JSON only through `%q`, and an address only through `urlquery`.
"""

import re

from dashboards.runbooks import sections
from stack.rules.queries import AGENT

WHO = "{{ or $labels.gen_ai_agent_name $labels.job }}"

_LABELS = AGENT.split(", ")
_ADDRESS = '(query "agent_otel:addresses" | first).Labels'
JAEGER_HOME = f"traces_url: '{{{{ {_ADDRESS}.jaeger }}}}/search'"


def query(expr: str) -> str:
    """Runs `expr`, in which THIS matches the alert's agent."""
    matchers = ",".join(f"{label}=%q" for label in _LABELS)
    values = " ".join(f"$labels.{label}" for label in _LABELS)
    return f'printf "{expr.replace("THIS", matchers)}" {values} | query'


def shown_limit(name: str, formatter: str) -> str:
    found = query(f"agent_otel:limit{{threshold='{name}',THIS}}")
    return f"{{{{ range {found} }}}}{{{{ .Value | {formatter} }}}}{{{{ end }}}}"


def breakdown(heading: str, of: str, labels: str, window: str = "9m59s") -> str:
    """A description with the three largest parts of what was counted under `of`."""
    parts = query(f"sort_desc(topk(3, {_counted(of, labels.split(), window)}))")
    names = (
        f"{{{{ with $part.Labels.{name} }}}} {{{{ . }}}}{{{{ end }}}}" for name in labels.split()
    )
    amount = '{{ printf "$%.2f" .Value }}' if of == "usd" else "{{ humanize .Value }}"
    return _annotation(
        "description",
        [
            f"{{{{ range $i, $part := {parts} }}}}",
            f"{{{{ if $i }}}},{{{{ else }}}}{heading}:{{{{ end }}}}",
            f"{''.join(names)} ({amount}){{{{ end }}}}",
        ],
    )


def search(seconds: str, tags: str = "", of: str = "", most_common: str = "") -> str:
    """A Jaeger search of the last `seconds`, in which VALUE is the alert's value.

    A tag with no value takes it from the alert. The tags in `most_common` take the values
    that were counted most under `of`.
    """
    return _annotation("traces_url", _search(seconds, tags, of, most_common))


def search_of_agents(seconds: str) -> str:
    """For an alert that can also be about a Collector, which is no service in Jaeger."""
    home = f'{{{{ if eq $labels.job "otel-collector" }}}}{{{{ {_ADDRESS}.jaeger }}}}/search'
    return _annotation("traces_url", [home, "{{ else }}", *_search(seconds), "{{ end }}"])


def trace(gauge: str, seconds: str, operation: str = "") -> str:
    """The trace that `gauge` names, or a search if it names none. It opens at `operation`."""
    worst = query(f"topk(1, {gauge}{{THIS}} > 0)")
    return _annotation(
        "traces_url",
        [
            f'{{{{ $id := "" }}}}{{{{ range {worst} }}}}',
            "{{ $id = .Labels.trace_id }}{{ end }}",
            f"{{{{ if $id }}}}{{{{ {_ADDRESS}.jaeger }}}}/trace/{{{{ urlquery $id }}}}",
            f"{operation and '?uiFind='}{operation}{{{{ else }}}}",
            *_search(seconds),
            f"{operation and '&operation='}{operation}{{{{ end }}}}",
        ],
    )


def pages(dashboard: str, alert: str) -> str:
    """The dashboard, narrowed to the alert's agent and time, and the runbook."""
    variables = zip(("service", "environment", "agent"), _LABELS, strict=True)
    board = [
        f"{{{{ {_ADDRESS}.grafana }}}}/d/agent-otel-{dashboard}",
        f"?from={_time('- 3600')}000&to={_time('+ 1800')}000",
        # A Collector's own alerts concern every service.
        '{{ if ne $labels.job "otel-collector" }}',
        *(
            f"{{{{ with $labels.{label} }}}}&var-{name}={{{{ urlquery . }}}}{{{{ end }}}}"
            for name, label in variables
        ),
        "{{ end }}",
    ]
    panel = list(sections()).index(alert) + 1
    runbook = f"'{{{{ {_ADDRESS}.runbooks }}}}?viewPanel={panel}#{alert.lower()}'"
    return f"{_annotation('dashboard_url', board)}\nrunbook_url: {runbook}"


def _search(seconds: str, tags: str = "", of: str = "", most_common: str = "") -> list[str]:
    named = "last_over_time(agent_otel_start_time_seconds{service_name!='',THIS}[1h])"
    fixed = dict(tag.split("=") for tag in tags.split() if "=" in tag)
    own = [tag for tag in tags.split() if "=" not in tag]
    pairs = "".join(f',"{key}":"{value}"' for key, value in fixed.items())
    steps = [
        # `job` is "namespace/name" or just the name, which can itself hold a slash.
        '{{ $service := reReplaceAll "^[^/]*/" "" $labels.job }}',
        f"{{{{ range {query(named)} }}}}{{{{ $service = .Labels.service_name }}}}{{{{ end }}}}",
        f"{{{{ $tags := `{pairs}` }}}}",
        *(
            _add_tag(tag, "$labels")
            for tag in ("gen_ai.agent.name", "deployment.environment.name", *own)
        ),
    ]
    if "agent_otel.hook" in own:  # A crash outside any run may be on no span.
        steps[-1] = f"{{{{ if $labels.gen_ai_agent_name }}}}{steps[-1]}{{{{ end }}}}"
    if of:
        labels = [_label(tag) for tag in most_common.split()]
        ranked = query(f"sort_desc({_counted(of, labels, _window(seconds))})")
        steps.append(f"{{{{ $found := false }}}}{{{{ range {ranked} }}}}")
        # An alert about one tool leads to that tool, although another may fail more often.
        name = "gen_ai_tool_name"
        tool = f"or (not $labels.{name}) (eq $labels.{name} .Labels.{name})"
        steps.append(f"{{{{ if and (not $found) ({tool}) }}}}{{{{ $found = true }}}}")
        steps += [_add_tag(tag, ".Labels") for tag in most_common.split()]
        steps.append("{{ end }}{{ end }}")
    return [
        *steps,
        f"{{{{ {_ADDRESS}.jaeger }}}}/search?service={{{{ urlquery $service }}}}",
        # Without `lookback`, the form shows the last hour, and a changed search would use that.
        "&lookback=custom",
        f"&start={_time(f'- ({seconds})')}000000&end={_time('+ 300')}000000&limit=20",
        '{{ with $tags }}&tags={{ printf "{%s}" (slice . 1) | urlquery }}{{ end }}',
    ]


def _counted(of: str, labels: list[str], window: str) -> str:
    total = f"sum_over_time(agent_otel:new{{of='{of}',THIS}}[{window}])"
    return f"sum by ({','.join(labels)}) ({total}) > 0"


def _window(seconds: str) -> str:
    """As long as the alert looks back: an hour for a search of a day, or else 10 minutes."""
    return "1h" if int(seconds) > 3600 else "10m"


def _label(tag: str) -> str:
    return tag.removeprefix("agent_otel.").replace(".", "_")


def _add_tag(tag: str, labels: str) -> str:
    # Values past a label's cap are counted as _OTHER, which no span has.
    return (
        f'{{{{ with {labels}.{_label(tag)} }}}}{{{{ if ne . "_OTHER" }}}}'
        f'{{{{ $tags = printf `%s,"{tag}":%q` $tags . }}}}{{{{ end }}}}{{{{ end }}}}'
    )


def _time(shift: str) -> str:
    expr = f'"time() {shift}"'
    if "VALUE" in shift:
        expr = f"(printf {expr.replace('VALUE', '%f')} $value)"
    return f'{{{{ query {expr} | first | value | printf "%.0f" }}}}'


def _annotation(name: str, parts: list[str]) -> str:
    """One part to a line. `{{-` removes the space that YAML joins them with."""
    lines = [
        re.sub(r"^(\{\{ )?", lambda m: "{{- " if m[1] else '{{- "" }}', part) for part in parts
    ]
    return "\n  ".join([f"{name}: >-", *lines])
