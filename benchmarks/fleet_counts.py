"""Whether the rules count a fleet exactly. A row is a result, a target and whether it is met."""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import count

from benchmarks import fleet_agent
from benchmarks.fleet_senders import post, real_process, simulated
from benchmarks.fleet_stack import Stack, api, number, shipped_rules, wait

ONE_RUN = fleet_agent.totals()
WIDE = fleet_agent.totals(fleet_agent.AGENTS, fleet_agent.TOOLS, fleet_agent.MODELS)
OLD_USD = 400
SCRAPED = "sum(scrape_samples_scraped)"


class Fleet:
    """Sends to its Collectors in turn, and keeps the true totals."""

    def __init__(self, collectors):
        self.collectors, self.watchers = collectors, []
        self.truth, self._turn = Counter(), count()

    def watch(self, stack, targets, seconds, releases):
        self.watchers = [
            stack.prometheus(targets, shipped_rules(), seconds, release=each) for each in releases
        ]
        for collector in self.collectors:
            self.wait_until_seen(collector)

    def wait_until_seen(self, collector, up=1):
        """What a readiness delay is for."""
        address = collector.address("AGENT_METRICS_PORT")
        seen = f'count(agent_otel:merged{{of="up", instance="{address}"}} == {up})'
        if not wait(lambda: all(number(each, seen) for each in self.watchers)):
            raise TimeoutError(f"the rules never saw {address} with up={up}")

    def deliver(self, body):
        post(self.collectors[next(self._turn) % len(self.collectors)], body)

    def simulate(self, instances, wide=False):
        def send(instance):
            self.deliver(simulated("wide" if wide else "1", "delta", instance))

        first, *others = instances
        send(first)  # It captures the export that the others repeat.
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(send, others))
        self.happened(len(instances), WIDE if wide else ONE_RUN)

    def run_real(self, runs):
        real_process(str(runs), "delta", self.deliver)
        self.happened(runs)

    def happened(self, times, totals=ONE_RUN):
        self.truth.update({of: times * amount for of, amount in totals.items()})

    def counted(self, watcher):
        query = " or ".join(
            f'sum by (of) (sum_over_time({record}{{of=~"{"|".join(ONE_RUN)}", le=~"|.Inf"}}[1h]))'
            for record in ("agent_otel:new", "agent_otel:new:durations")
        )
        found = api(watcher, "query", query=query)
        return Counter({one["metric"]["of"]: float(one["value"][1]) for one in found})

    def let_rules_run(self):
        """Until a scrape that begins after now has been through a whole evaluation."""
        for query in ("min(timestamp(up))", *["timestamp(agent_otel:addresses)"] * 2):
            now = time.time()
            wait(lambda q=query, now=now: all(number(each, q) > now for each in self.watchers))

    def is_exact(self, lost=None):
        """Each watcher reaches the truth, less what it has `lost`, and stays there."""

        def check():
            pairs = zip(self.watchers, lost or [Counter()] * len(self.watchers), strict=True)
            return all(self.counted(each) + missing == self.truth for each, missing in pairs)

        if not wait(check):
            return False
        self.let_rules_run()
        return check()

    def alerts(self):
        """Pending ones too."""
        return sum(number(each, "count(last_over_time(ALERTS[1h]))") for each in self.watchers)

    def summary(self):
        counted = self.counted(self.watchers[0])
        return (
            f"{counted['runs']:,.0f} of {self.truth['runs']:,} runs and "
            f"{counted['tool_calls']:,.0f} of {self.truth['tool_calls']:,} tool calls counted"
        )


def round_robin(stack, processes, real, seconds, releases=("prometheus",)):
    """Each process sends all its series to one Collector, and then one more run to each."""
    fleet = Fleet([stack.layout(), stack.layout()])
    for collector in fleet.collectors:
        stack.enter_context(collector.collector())
    fleet.watch(stack, fleet.collectors, seconds, releases)
    fleet.simulate(range(processes), wide=True)
    for _ in range(real):
        fleet.run_real(runs=4)
    for instance in range(processes):
        for collector in fleet.collectors:
            post(collector, simulated("1", "delta", instance))
    fleet.happened(2 * processes)
    is_exact = fleet.is_exact()
    series = number(fleet.watchers[0], SCRAPED)
    recorded = number(fleet.watchers[0], 'count({__name__=~"agent_otel:.+"})')
    result = f"{fleet.summary()}; {series:,.0f} series scraped, {recorded:,.0f} recorded"
    is_met = is_exact and series + recorded < 40_000 and not fleet.alerts()
    return fleet.watchers[0], (result, "exact; under 40,000 series", is_met)


def one_run_each(processes=3600, faster=40):
    """An hour of one-run processes, with time and the Collector's expiry sped up alike."""
    with Stack() as stack:
        fleet = Fleet([stack.layout(), stack.layout()])
        for collector in fleet.collectors:
            config = collector.data / "faster.yaml"
            config.write_text(f"exporters: {{prometheus: {{metric_expiration: {300 / faster}s}}}}")
            stack.enter_context(collector.collector(str(config)))
        fleet.watch(stack, fleet.collectors, 2, ["prometheus"])
        fleet.simulate([0])
        began = time.time()
        for instance in range(1, processes):
            time.sleep(max(0, began + instance / faster - time.time()))
            fleet.deliver(simulated("1", "delta", instance))
        fleet.happened(processes - 1)
        ended = time.time()
        is_exact = fleet.is_exact()
        third = round((ended - began) / 3)
        peak = f"sum(max_over_time(scrape_samples_scraped[{third}s] @ {{}}))"
        peaks = [number(fleet.watchers[0], peak.format(began + n * third)) for n in (1, 2, 3)]
        shown = ", ".join(f"{each:,.0f}" for each in peaks)
        result = (
            f"{fleet.summary()}; at most {shown} series scraped in each third, "
            f"at {processes / (ended - began):.0f} times real speed"
        )
        return result, "exact; series level off", is_exact and peaks[2] < 1.25 * peaks[0]


def replace_and_kill(processes, seconds, releases=("prometheus",)):
    """A row for each. Before Prometheus starts, deltas and a cumulative process each spend $400."""
    with Stack() as stack:
        old, killed, new = (stack.layout() for _ in range(3))
        servers = [stack.enter_context(each.collector()) for each in (old, killed)]
        fleet, exports = Fleet([old, killed]), count(1)

        def cumulative():
            return simulated("1", "cumulative", "old", times=next(exports), usd_before=OLD_USD)

        def traffic():
            fleet.simulate(range(processes))
            for _ in fleet.collectors:
                fleet.deliver(cumulative())
                fleet.happened(1)

        for collector in fleet.collectors:
            post(collector, simulated("1", "delta", "rich", usd_before=OLD_USD))
        post(old, cumulative())
        fleet.watch(stack, [old, killed, new], seconds, releases)
        fleet.let_rules_run()
        traffic()
        stack.enter_context(new.collector())
        fleet.wait_until_seen(new)
        fleet.collectors = [new, killed]
        traffic()
        fleet.run_real(runs=2)
        fleet.let_rules_run()  # What a shutdown delay is for.
        servers[0].stop()
        fleet.wait_until_seen(old, up=0)
        traffic()
        is_met = fleet.is_exact() and not fleet.alerts()
        yield f"{fleet.summary()}; {fleet.alerts():.0f} alerts", "exact; no alert", is_met

        fleet.collectors = [killed]
        fleet.simulate(range(processes))
        servers[1].kill()
        fleet.wait_until_seen(killed, up=0)
        fleet.let_rules_run()
        lost = [fleet.truth - fleet.counted(each) for each in fleet.watchers]
        servers[1].start()
        fleet.wait_until_seen(killed)
        fleet.collectors = [new, killed]
        traffic()
        is_met = fleet.is_exact(lost) and not fleet.alerts()
        result = (
            f"{fleet.summary()}: {lost[0]['runs']:.0f} runs lost, of the {processes} that it "
            f"accepted just before; {fleet.alerts():.0f} alerts"
        )
        target = "nothing twice; no alert; only what was not scraped is lost"
        yield result, target, is_met and all(each["runs"] <= processes for each in lost)
