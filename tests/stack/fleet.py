"""What Prometheus would store about a made-up fleet, so that promtool can play hours in seconds."""

from collections import defaultdict
from dataclasses import dataclass, field

SCRAPE = 15
MINUTE = 60
END = 20 * MINUTE
COLLECTOR_KEEPS = 300
FOREVER = 10**9
AGENT = 'job="app", gen_ai_agent_name="support"'


@dataclass
class Process:
    """Each success or failure is one run, with one plan, one model call and one tool call.

    Times are seconds, and 0 is Prometheus's first scrape.
    """

    instance: str
    start: int
    end: int = FOREVER
    successes: list[int] = field(default_factory=list)
    failures: list[int] = field(default_factory=list)
    reports_start: bool = True
    # Scrapes that catch the Collector halfway through an export, before it has the start time.
    torn: range = range(0)

    def totals(self, now):
        good = sum(time <= now for time in self.successes)
        bad = sum(time <= now for time in self.failures)
        values = {
            ("agent_otel_runs_total", 'outcome="ok"'): good,
            ("agent_otel_runs_total", 'outcome="error"'): bad,
            ("agent_otel_plans_total", ""): good + bad,
        }
        if self.reports_start:
            values["agent_otel_start_time_seconds", ""] = self.start
        born_on_first_use = {
            ("gen_ai_execute_tool_duration_seconds_count", ""): good,
            ("gen_ai_execute_tool_duration_seconds_count", 'error_type="E"'): bad,
            ("agent_otel_tool_failures_total", 'error_type="E"'): bad,
            ("gen_ai_client_inference_duration_seconds_count", ""): good,
            ("gen_ai_client_inference_duration_seconds_count", 'error_type="E"'): bad,
            ("agent_otel_plan_rejections_total", 'rejected_by="critic"'): bad,
        }
        return values | {key: value for key, value in born_on_first_use.items() if value}

    def seen(self, now, path):
        if path == "scrape":
            return self.totals(now) if self.start < now <= self.end else {}
        if now >= self.end:
            return self.totals(self.end) if now < self.end + COLLECTOR_KEEPS else {}
        exported = now - (now - self.start) % SCRAPE
        return self.totals(exported) if exported > self.start else {}


def input_series(processes, path, until, gap=range(0), marks_stale=True):
    """A failed scrape marks its series stale. When Prometheus itself is away, nothing does."""
    times = range(0, until + 1, SCRAPE)
    samples = defaultdict(dict)
    for process in processes:
        for now in (now for now in times if now not in gap):
            for (name, labels), value in process.seen(now, path).items():
                if now in process.torn and name == "agent_otel_start_time_seconds":
                    continue
                samples[f'{name}{{{AGENT}, instance="{process.instance}", {labels}}}'][now] = value

    def token(values, now):
        return values.get(now, "stale" if marks_stale and now - SCRAPE in values else "_")

    return [
        {"series": series, "values": " ".join(str(token(values, now)) for now in times)}
        for series, values in samples.items()
    ]
