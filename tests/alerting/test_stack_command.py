import os
import shutil
import subprocess
import sys
import zipfile

import yaml
from click.testing import CliRunner

from agent_otel.cli import main
from tests.alerting.grafana import ROOT
from tests.stack.clients import free_ports


def write_stack(directory):
    return CliRunner().invoke(main, ["stack", str(directory)])


def contents(directory):
    files = (path for path in directory.rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in files}


def test_everything_that_compose_mounts_is_written_and_nothing_needs_the_source(tmp_path):
    assert write_stack(tmp_path / "new dir").exit_code == 0
    compose = yaml.safe_load((tmp_path / "new dir/docker-compose.yml").read_text())
    shipped = yaml.safe_load((ROOT / "docker-compose.yml").read_text())
    del shipped["services"]["demo"]
    assert compose == shipped
    volumes = [mount for service in compose["services"].values() for mount in service["volumes"]]
    for source in (mount.split(":")[0] for mount in volumes if mount.startswith(".")):
        assert (tmp_path / "new dir" / source).exists()
    assert (tmp_path / "new dir/alerts/slack.tmpl").exists()


def test_make_stack_without_go_says_so_in_one_line(tmp_path):
    for name in ("bash", "cat", "cksum", "cut", "dirname"):
        (tmp_path / name).symlink_to(shutil.which(name))
    env = os.environ | {"PATH": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path)}
    env |= {name: str(port) for name, port in free_ports().items()}
    command = [sys.executable, "-m", "stack.native"]
    result = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    (line,) = result.stderr.splitlines()
    assert "needs Go" in line
    assert result.returncode == 1


def test_the_containers_can_read_what_a_user_with_a_private_umask_writes(tmp_path):
    command = [sys.executable, "-m", "agent_otel", "stack", tmp_path / "out"]
    subprocess.run(command, check=True, umask=0o077)
    assert {path.stat().st_mode & 0o777 for path in (tmp_path / "out").rglob("*")} == {0o644, 0o755}
    assert (tmp_path / "out").stat().st_mode & 0o777 == 0o700


def test_an_edited_file_is_kept_and_named_while_missing_ones_are_restored(tmp_path):
    assert "restart" not in write_stack(tmp_path).output
    fresh = contents(tmp_path)
    (tmp_path / "alerts/alertmanager.yml").write_bytes(b"mine \xff")
    (tmp_path / "alerts/rules.yml").unlink()
    result = write_stack(tmp_path)
    assert "Kept your alerts/alertmanager.yml" in result.output
    assert "docker compose restart" in result.output
    assert contents(tmp_path) == fresh | {
        "alerts/alertmanager.yml": b"mine \xff",
        "alerts/alertmanager.yml.new": fresh["alerts/alertmanager.yml"],
    }


def test_a_file_saved_again_with_a_bom_and_crlf_does_not_differ(tmp_path):
    write_stack(tmp_path)
    rules = tmp_path / "alerts/rules.yml"
    rules.write_text(rules.read_text(), "utf-8-sig", newline="\r\n")
    before = contents(tmp_path)
    assert "Kept" not in write_stack(tmp_path).output
    assert contents(tmp_path) == before


def test_a_file_in_the_way_gets_one_line_that_names_it(tmp_path):
    (tmp_path / "alerts").write_text("mine")
    result = write_stack(tmp_path)
    assert result.exit_code == 1
    assert result.output == f"Error: cannot write {tmp_path / 'alerts'}: File exists\n"


def test_the_wheel_writes_the_same_files_as_the_checkout(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    (tmp_path / "site/agent_otel/_stack/alerts/marker.yml").touch()
    command = [sys.executable, "-m", "agent_otel", "stack", tmp_path / "from-wheel"]
    subprocess.run(command, cwd=tmp_path / "site", check=True)
    write_stack(tmp_path / "from-checkout")
    expected = contents(tmp_path / "from-checkout") | {"alerts/marker.yml": b""}
    assert contents(tmp_path / "from-wheel") == expected
