"""Puts back the files that a run wrote, if the run fails."""

from pathlib import Path

import agent_otel as ao


# A low priority, so that it sees the path after other hooks have rewritten it.
@ao.hooks.before(ao.ToolCall, "write_file", priority=-100)
def remember_original(call):
    path = Path(call.args["path"]).resolve()
    originals = call.run.state.setdefault("originals", {})
    originals.setdefault(path, path.read_bytes() if path.exists() else None)


@ao.hooks.on_end(ao.Run, outcome=ao.FAILED)
def roll_back(run):
    for path, original in run.state.get("originals", {}).items():
        if original is None:
            path.unlink(missing_ok=True)
        else:
            path.write_bytes(original)


@ao.tool
def write_file(path, text):
    Path(path).write_text(text)


@ao.agent
def editor():
    write_file("rollback-settings.txt", "half done")
    write_file("rollback-scratch.txt", "notes")
    raise RuntimeError("the tests fail")


Path("rollback-settings.txt").write_text("as it was")
try:
    editor()
except RuntimeError:
    print(Path("rollback-settings.txt").read_text(), Path("rollback-scratch.txt").exists())
