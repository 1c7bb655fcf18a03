"""Runs the shipped configs as plain processes on loopback: `make stack`, and the stack's tests."""

import os
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

ROOT = Path(__file__).resolve().parent.parent
HOST = "127.0.0.1"
START_SECONDS = 120

# The upper-case names are the variables that collector-config.yaml and jaeger.yaml read.
PORTS = {
    "OTLP_GRPC_PORT": 4317,
    "OTLP_HTTP_PORT": 4318,
    "AGENT_METRICS_PORT": 8889,
    "COLLECTOR_METRICS_PORT": 8888,
    "COLLECTOR_HEALTH_PORT": 13133,
    "JAEGER_OTLP_PORT": 14318,
    "JAEGER_UI_PORT": 16686,
    "JAEGER_GRPC_PORT": 16685,
    "PROMETHEUS_PORT": 9090,
    "ALERTMANAGER_PORT": 9093,
}

loopback = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def program(package: str, name: str) -> Path:
    """The path of a pinned program, which is installed first if it is not in the cache."""
    directory = subprocess.check_output([ROOT / "stack/install.sh", package], text=True)
    return Path(directory.strip(), name)


@dataclass
class Server:
    """A process that is ready once `start` returns."""

    command: list[str]
    url: str
    ready_path: str
    log: Path
    env: dict[str, str] = field(default_factory=dict)
    process: subprocess.Popen[bytes] = field(init=False)

    def start(self) -> Self:
        self.log.parent.mkdir(parents=True, exist_ok=True)
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                self.command, env=os.environ | self.env, stdout=log, stderr=log
            )
        try:
            self._wait_until_ready()
        except BaseException:
            self.stop()
            raise
        return self

    def _wait_until_ready(self) -> None:
        deadline = time.monotonic() + START_SECONDS
        while self.process.poll() is None and time.monotonic() < deadline:
            try:
                loopback.open(self.url + self.ready_path, timeout=5).close()
            except OSError:
                time.sleep(0.1)
            else:
                return
        raise RuntimeError(f"{self.log.stem} did not start:\n{self.log.read_text()[-2000:]}")

    def stop(self) -> None:
        self.process.terminate()
        try:
            self.process.wait(20)
        except subprocess.TimeoutExpired:
            self.kill()

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()


@dataclass
class Layout:
    """Where one stack keeps its data and listens, and the servers that follow from that."""

    data: Path
    ports: dict[str, int]
    alerts: Path = ROOT / "alerts"

    def address(self, port: str) -> str:
        return f"{HOST}:{self.ports[port]}"

    def url(self, port: str) -> str:
        return f"http://{self.address(port)}"

    def collector(self, *more_configs: str) -> Server:
        configs = [f"--config={ROOT / name}" for name in ("collector-config.yaml", *more_configs)]
        command = [str(program("collector", "collector")), *configs]
        url = self.url("COLLECTOR_HEALTH_PORT")
        return Server(command, url, "/", self.data / "collector.log", self._environment())

    def jaeger(self) -> Server:
        command = [str(program("jaeger", "jaeger")), f"--config={ROOT}/stack/jaeger.yaml"]
        url, log = self.url("JAEGER_UI_PORT"), self.data / "jaeger.log"
        return Server(command, url, "/api/v3/services", log, self._environment())

    def alertmanager(self) -> Server:
        command = [
            str(program("alertmanager", "alertmanager")),
            f"--config.file={self.alerts}/alertmanager.yml",
            f"--storage.path={self.data}/alertmanager",
            f"--web.listen-address={self.address('ALERTMANAGER_PORT')}",
            "--cluster.listen-address=",
        ]
        url = self.url("ALERTMANAGER_PORT")
        return Server(command, url, "/-/ready", self.data / "alertmanager.log")

    def prometheus(self, *flags: str, package: str = "prometheus") -> Server:
        # Prometheus takes no addresses from the environment, so it gets a copy with ours in it.
        config = (self.alerts / "prometheus.yml").read_text()
        for shipped, here in {
            "collector:8889": self.address("AGENT_METRICS_PORT"),
            "collector:8888": self.address("COLLECTOR_METRICS_PORT"),
            "alertmanager:9093": self.address("ALERTMANAGER_PORT"),
            "- rules.yml": f"- {self.alerts}/rules.yml",
        }.items():
            config = config.replace(shipped, here)
        self.data.mkdir(parents=True, exist_ok=True)
        (self.data / "prometheus.yml").write_text(config)
        command = [
            str(program(package, "prometheus")),
            f"--config.file={self.data}/prometheus.yml",
            f"--storage.tsdb.path={self.data}/prometheus",
            f"--web.listen-address={self.address('PROMETHEUS_PORT')}",
            *flags,
        ]
        url = self.url("PROMETHEUS_PORT")
        return Server(command, url, "/-/ready", self.data / "prometheus.log")

    def _environment(self) -> dict[str, str]:
        return {name: str(port) for name, port in self.ports.items()} | {
            "LISTEN_HOST": HOST,
            "DATA_DIR": str(self.data),
            "JAEGER_OTLP_URL": self.url("JAEGER_OTLP_PORT"),
        }


def main() -> None:
    ports = {name: int(os.environ.get(name, port)) for name, port in PORTS.items()}
    for name, port in ports.items():
        try:
            socket.create_server((HOST, port)).close()
        except OSError as error:
            sys.exit(f"Cannot use port {port}: {error.strerror}. Set {name} to choose another.")
    # Outside the checkout, so that no trace ends up in a commit or a source package.
    state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
    layout = Layout(state / "agent-otel", ports)
    try:
        servers = [
            layout.jaeger(),
            layout.collector(),
            layout.alertmanager(),
            layout.prometheus("--enable-feature=exemplar-storage"),
        ]
    except subprocess.CalledProcessError as error:
        sys.exit(error.returncode)  # install.sh has said why
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as running:
        for server in servers:
            running.enter_context(server)
        print(
            f"OTLP          {layout.url('OTLP_HTTP_PORT')} (gRPC: {ports['OTLP_GRPC_PORT']})",
            f"Traces        {layout.url('JAEGER_UI_PORT')}/api/v3/services",
            f"Metrics       {layout.url('PROMETHEUS_PORT')}/api/v1/query?query=up",
            f"Alerts        {layout.url('ALERTMANAGER_PORT')}/api/v2/alerts",
            f"Data and logs {layout.data}",
            "Ctrl-C stops the stack.",
            sep="\n",
            flush=True,
        )
        os.wait()
        sys.exit(f"A server exited. Its log is in {layout.data}.")


if __name__ == "__main__":
    main()
