"""The manual against the product: its commands, links and tables."""

import re
import shlex
import textwrap

import pytest
import typer

from patchwatt.base.comparison import Outcome
from patchwatt.base.files import BUNDLE
from patchwatt.ui.cli.main import COMMANDS, load_command

PAGES = [BUNDLE / "README.md", *sorted(BUNDLE.glob("docs/*.md"))]
LOADED = {name: load_command(name) for names in COMMANDS.values() for name in names}
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def text_of(name):
    return (BUNDLE / "docs" / name).read_text()


def spelled(parameter, context):
    dots = "..." * (parameter.multiple or parameter.nargs < 0)
    if parameter.param_type_name == "argument":
        words = (parameter.metavar or parameter.name.upper()).strip("[].")
    else:
        words = parameter.get_help_record(context)[0].replace(" ", "\0")
    return words + dots if parameter.required else f"[{words}]{dots}"


def shown(command):
    """What follows `--` is no option any more, so it comes last."""
    visible = (each for each in command.params if not each.hidden)
    return sorted(visible, key=lambda each: (each.metavar or "").startswith("--"))


def synopsis():
    lines = (
        " ".join([name, *(spelled(each, typer.Context(command)) for each in shown(command))])
        for name, command in LOADED.items()
    )
    wrapped = (textwrap.fill(line, 110, subsequent_indent="    ", break_on_hyphens=False) for line in lines)
    return "\n".join(wrapped).replace("\0", " ")


def test_the_reference_has_exactly_the_commands_and_options():
    listed = text_of("commands.md").partition("## Every option")[2].split("```")[1].removeprefix("text\n")
    assert listed == synopsis() + "\n", f"Replace the last block of docs/commands.md with:\n{synopsis()}"


def test_the_references_tables_describe_each_command_with_its_own_options():
    described = set()
    for first, rest in re.findall(r"(?m)^\| (`[a-z].*?) \| (.*) \|$", text_of("commands.md")):
        names = set(re.findall(r"`([a-z]+)", first))
        known = {option for name in names for each in LOADED[name].params for option in each.opts}
        assert set(re.findall(r"--[a-z-]+", first + rest)) <= known, first
        described |= names
    assert described == LOADED.keys()


def commands_in(text):
    blocks = re.findall(r"(?ms)^```(?:sh|console)\n(.*?)^```", text) + re.findall(r"(?m)^    (patchwatt .*)", text)
    for line in "\n".join(blocks).replace("\\\n", " ").splitlines():
        line = re.sub(r"\$\((?!patchwatt)[^)]*\)", "x", line)
        if found := re.search(r"(?:^|^\$ |[|(] ?|bin/|=\S+ )patchwatt ([a-z][^|>)]*)", line):
            yield shlex.split(found[1], comments=True)


@every_page
def test_every_example_parses(page):
    for name, *words in commands_in(page.read_text()):
        LOADED[name].make_context(name, words)
    for name, rest in re.findall(r"`patchwatt ([a-z]+)([^`]*)`", page.read_text()):
        known = {option for each in LOADED[name].params for option in each.opts}
        assert set(re.findall(r"--[a-z-]+", rest)) <= known | {"--help"}, f"{name}{rest}"


def test_the_examples_are_found_and_a_wrong_one_would_fail():
    assert sum(len(list(commands_in(page.read_text()))) for page in PAGES) > 50
    ((name, *words),) = commands_in("```sh\nX=1 patchwatt compare \\\n  --pots HEAD  # note\n```")
    with pytest.raises(Exception, match="--pots"):
        LOADED[name].make_context(name, words)


def anchors_of(page):
    headings = re.findall(r"(?m)^#+ (.*)", re.sub(r"(?ms)^```.*?^```", "", page.read_text()))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@every_page
def test_links_and_paths_lead_somewhere(page):
    text = page.read_text()
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / file if file else page
        assert target.exists() and (not anchor or anchor in anchors_of(target)), f"{file}#{anchor}"
    paths = re.findall(r"[` ]((?:patchwatt|workers|tests|benchmarks|scripts|sql)/[\w/.-]*[\w/])[` \n]", text)
    assert [path for path in paths if not (BUNDLE / path).exists()] == []


def test_the_readme_links_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name}" not in PAGES[0].read_text()] == []


def test_every_outcome_and_table_is_described(db):
    assert [each for each in Outcome if f"`{each}`" not in text_of("outcomes.md")] == []
    tables = {row["tablename"] for row in db.execute("select tablename from pg_tables where schemaname = 'public'")}
    firsts = re.findall(r"(?m)^\| (`.*?) \|", text_of("data-model.md").partition("## Tables")[2])
    assert set(re.findall(r"`(\w+)`", " ".join(firsts))) == tables


def test_the_picture_of_the_architecture_has_the_librarys_folders():
    def folders(path):
        return {each.parent.name for each in (BUNDLE / path).glob("*/__init__.py")}

    picture = text_of("images/architecture.svg")
    assert set(re.findall(r'class="name".*>(\w+)<', picture)) == folders("patchwatt")
    assert set(re.findall(r">(\w+)/<", picture)) == folders("patchwatt/pipeline")
