from stack.native import Layout
from tests.stack.clients import agent_environment, eventually, finish, free_ports, trace, workload


def test_accepted_spans_outlive_a_jaeger_outage_and_a_killed_collector(tmp_path):
    layout = Layout(tmp_path, free_ports())

    def send():
        return finish(workload("traces_of_50_spans"), agent_environment(layout, "outage")).split()

    def all_arrived():
        sizes = [len({span["spanId"] for span in trace(jaeger.url, id)}) for id in accepted]
        assert sizes == [50] * len(accepted)

    def retrying():
        assert "Will retry" in collector.log.read_text()

    with layout.collector() as collector:
        with layout.jaeger() as jaeger:
            accepted = send()
            eventually(all_arrived)
        accepted += send()
        eventually(retrying)
        collector.kill()
        collector.start()
        accepted += send()
        with jaeger:
            assert len(accepted) == 60
            eventually(all_arrived)
