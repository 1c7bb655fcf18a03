import os

import pytest

import agent_otel as ao
from agent_otel.reference import workspace
from agent_otel.reference.workspace import Workspace


@pytest.fixture
def tools(folder):
    return Workspace(folder)


@pytest.fixture
def outside(folder):
    # Its name begins with the folder's, which fools a comparison of strings.
    outside = folder.with_name("workspace-private")
    outside.mkdir()
    (outside / "secret.txt").write_text("alpha secret")
    (folder / "file-link").symlink_to(outside / "secret.txt")
    (folder / "folder-link").symlink_to(outside)
    (folder / "dangling").symlink_to(outside / "new.txt")
    (folder / "loop").symlink_to("loop")
    return outside


@pytest.mark.parametrize(
    "path",
    [
        "../workspace-private/secret.txt",
        "{outside}/secret.txt",
        "file-link",
        "folder-link",
        "folder-link/new.txt",
        "dangling",
        "missing/../file-link",
        "loop/../file-link",
    ],
)
def test_no_tool_leaves_the_folder(path, tools, outside):
    path = path.format(outside=outside)
    for use in (
        lambda: tools.read_file(path),
        lambda: tools.list_files(path),
        lambda: tools.search("alpha", path),
        lambda: tools.write_file(path, "changed", overwrite=True),
    ):
        with pytest.raises(PermissionError, match="outside the folder"):
            use()
    assert [(f.name, f.read_text()) for f in outside.iterdir()] == [("secret.txt", "alpha secret")]


def test_listing_and_searching_pass_over_links_out_pipes_and_hidden_files(tools, folder, outside):
    os.mkfifo(folder / "pipe")
    (folder / ".env").write_text("alpha key")
    assert tools.list_files() == "notes.txt"
    assert tools.search(" ALPHA ") == "notes.txt:1: alpha"
    with pytest.raises(OSError, match="not a regular file"):
        tools.read_file("pipe")


def test_links_and_absolute_paths_that_stay_inside_work(folder):
    (folder / "link").symlink_to("notes.txt")
    (folder.parent / "alias").symlink_to(folder)
    tools = Workspace(f"{folder.parent}/alias/")
    assert tools.read_file("link") == tools.read_file(str(folder / "notes.txt")) == "alpha\nbeta\n"


@pytest.mark.parametrize("newline", ["\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_with_a_bom_and_crlf_read_like_clean_ones(encoding, newline, tools, folder):
    (folder / "saved.txt").write_text("café\ncrème\n", encoding, newline=newline)
    assert tools.read_file("saved.txt") == "café\ncrème\n"
    assert tools.search("CAFÉ") == "saved.txt:1: café"


def test_a_binary_file_is_named_and_not_shown(tools, folder):
    (folder / "image.png").write_bytes(b"\x89PNG\0alpha")
    assert tools.read_file("image.png") == "[a binary file of 10 bytes, not shown]"
    assert tools.search("alpha") == "notes.txt:1: alpha"


def test_an_empty_file_is_said_to_be_empty(tools, folder):
    (folder / "empty.txt").touch()
    assert tools.read_file("empty.txt") == "[an empty file]"


def test_a_name_that_is_not_valid_text_is_shown_as_valid_text(tools):
    assert tools.write_file("\udc80.txt", "hit") == "Wrote 3 bytes to \ufffd.txt."
    assert tools.search("hit") == tools.search("hit", "\udc80.txt") == "\ufffd.txt:1: hit"


def test_a_huge_file_is_cut_visibly(tools, folder):
    (folder / "huge.txt").write_text("x" * 5000 + "needle" + "x" * 2_000_000)
    text, note = tools.read_file("huge.txt").split("\n")
    assert (len(text), note) == (20_000, "[cut: only the first 20000 of 2005006 bytes are shown]")
    match, note = tools.search("needle").split("\n")
    assert "needle" in match
    assert match.endswith("[cut from a longer line]")
    assert note == "[cut: huge or unreadable files not searched in full: 1]"


def test_long_lists_are_cut_visibly(tools, folder, monkeypatch):
    for number in range(210):
        (folder / f"{number}.txt").write_text("hit")
    assert tools.list_files().split("\n")[200:] == ["[cut: only the first 200 files are listed]"]
    assert tools.search("hit").split("\n")[40:] == ["[cut: only the first 40 matches are shown]"]
    monkeypatch.setattr(workspace, "MAX_SEARCHED", 5)
    assert tools.search("alpha") == "[no matches]\n[cut: only the first 5 files were searched]"


def test_a_file_is_replaced_only_on_request(tools, folder):
    assert tools.write_file("new/é.txt", "é") == "Wrote 2 bytes to new/é.txt."
    with pytest.raises(FileExistsError):
        tools.write_file("new/é.txt", "second")
    assert tools.read_file("new/é.txt") == "é"
    tools.write_file("new/é.txt", "third", overwrite=True)
    assert (folder / "new/é.txt").read_text() == "third"


def test_a_missing_folder_is_an_error_and_not_an_empty_list(tools):
    with pytest.raises(FileNotFoundError):
        tools.list_files("missing")


@pytest.mark.parametrize(
    ("name", "problem"), [("missing", "does not exist"), ("notes.txt", "is not a folder")]
)
def test_a_bad_workspace_is_named(name, problem, folder):
    with pytest.raises(ao.ConfigError, match=f"{name}' {problem}"):
        Workspace(folder / name)
