"""The manual stays true: its links resolve, and the product accepts its examples."""

import ast
import importlib
import re
import shlex
import sys
from importlib.metadata import distribution

import pytest

from support import ROOT
from vedette_edge.config import load_config
from vedette_hw.sources.modbus.register_map import read_register_map
from vedette_hw.util.cli import Parser

README = ROOT / "README.md"
PAGES = [README, *sorted((ROOT / "docs").glob("*.md"))]
COMMANDS = distribution("vedette").entry_points.select(group="console_scripts")
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
EXAMPLE_PLUG_IN = "vibration"  # is not installed; tests/examples runs its commands


def read_prose(page):
    return BLOCK.sub("", page.read_text())


def list_links(text):
    return [target for target in re.findall(r"\]\(([^)]+)\)", text) if "://" not in target]


def list_anchors(page):
    headings = re.findall(r"^#+ (.+)", read_prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def list_examples(*languages):
    return [
        pytest.param(text, id=page.name)
        for page in PAGES
        for language, text in BLOCK.findall(page.read_text())
        if language in languages
    ]


def iter_command_lines(script):
    """Yield each command's arguments, without sudo, its directory, [choices] or redirections."""
    for line in re.sub(r"\\\n|\[.*?\]", " ", script).splitlines():
        if call := re.match(r"(?:sudo )?(?:\S*/)?(edge-[^|>&]*)", line):
            yield shlex.split(call[1], comments=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_anchors_resolve(page):
    for link in list_links(read_prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in list_anchors(target), link


def test_readme_lists_every_page():
    table = "\n".join(line for line in read_prose(README).splitlines() if line.startswith("|"))
    assert set(PAGES) - {ROOT / link for link in list_links(table)} == {README}


@pytest.mark.parametrize("text", list_examples("toml"))
def test_configs_load(text, tmp_path):
    (tmp_path / "box.toml").write_text(text)
    for sensor in load_config(tmp_path / "box.toml", {}).sensors:
        if sensor.modbus:
            read_register_map(sensor.modbus)


class ArgumentsAccepted(Exception):
    """Stops a command once it has parsed its arguments."""


@pytest.mark.parametrize(
    "script",
    [example for example in list_examples("sh", "") if any(iter_command_lines(*example.values))],
)
def test_command_lines_are_accepted(script, monkeypatch, tmp_path):
    def parse_and_stop(parser, arguments=None):
        parser.allow_abbrev = False
        assert parser.parse_known_args(arguments)[1] == []
        raise ArgumentsAccepted

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Parser, "parse_args", parse_and_stop)
    for arguments in iter_command_lines(script):
        if EXAMPLE_PLUG_IN not in arguments:
            main = COMMANDS[arguments[0]].load()
            monkeypatch.setattr(f"{main.__module__}.run_command", lambda _, body: body())
            monkeypatch.setattr(sys, "argv", arguments)
            with pytest.raises(ArgumentsAccepted):
                main()


@pytest.mark.parametrize("text", list_examples("python"))
def test_python_examples_import_what_exists(text):
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.ImportFrom) and EXAMPLE_PLUG_IN not in node.module:
            module = importlib.import_module(node.module)
            assert [name.name for name in node.names if not hasattr(module, name.name)] == []


def test_stable_api_exists():
    table = (ROOT / "docs/contributing.md").read_text().partition("## Stable Python API")[2]
    rows = [re.findall(r"`([\w.]+)`", line) for line in table.splitlines() if "| `" in line]
    assert len(rows) > 20
    for module_name, *names in rows:
        module = importlib.import_module(module_name)
        assert [name for name in names if not hasattr(module, name)] == []
