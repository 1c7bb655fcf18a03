"""Four failures are one short of an alert, so counting any of them twice raises it."""

from itertools import product

from stack.native import Layout
from tests.stack.clients import (
    agent_environment,
    counted,
    eventually,
    free_ports,
    query,
    running,
    value,
    workload,
)
from tests.stack.watching import scrape, watching

# A span that is lost while the Collector is away would raise an alert, and rightly.
METRICS_ONLY = {
    "OTEL_TRACES_EXPORTER": "none",
    "OTEL_LOGS_EXPORTER": "none",
    "OTEL_METRIC_EXPORT_INTERVAL": "2000",
}


def test_restarting_an_agent_the_collector_and_prometheus_counts_no_failure_again(tmp_path):
    layout = Layout(tmp_path, free_ports())

    def each():
        return product(watchers.values(), ["by-otlp", "by-scrape"])

    def have_counted(calls):
        for watcher, service in each():
            # A moment ago, so that the alerts have been evaluated on it too.
            expr = f"min_over_time(({counted(service, 'tool_calls')})[2s:1s] offset 2s)"
            assert value(watcher.url, expr) >= calls

    def are_out_of_view():
        for watcher, service in each():
            assert query(watcher.url, f'agent_otel:total{{job="{service}"}}') == []

    with layout.collector() as collector, watching(layout, scrape_seconds=2) as watchers:
        by_otlp = agent_environment(layout, "by-otlp", **METRICS_ONLY)
        by_scrape = agent_environment(layout, "by-scrape", **METRICS_ONLY)
        by_scrape |= scrape(layout, "by-scrape")
        with running(workload("four_failures"), by_otlp) as survivor:
            with running(workload("four_failures"), by_scrape):
                eventually(lambda: have_counted(4))
            collector.kill()
            eventually(are_out_of_view)
            for watcher in watchers.values():
                watcher.prometheus.stop()
                watcher.prometheus.start()
            collector.start()
            survivor.stdin.write(b"\n")
            survivor.stdin.flush()
            with running(workload("one_success"), by_scrape):
                eventually(lambda: have_counted(5))

        for watcher, service in each():
            assert value(watcher.url, counted(service, "tool_calls")) == 5
            assert value(watcher.url, counted(service, "tool_failures")) == 4
            watcher.assert_never_alerted(service)
