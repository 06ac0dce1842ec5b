"""The manual's commands parse, its cheap ones run, and its links lead somewhere."""

import json
import pkgutil
import re
import runpy
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
import typer.main

from redgauge.cli import app
from redgauge.cli.training import RECIPES
from redgauge.config import load_recipe, parse_yaml, read_recipe, shipped_recipes
from redgauge.criteria import load_criteria
from redgauge.data.public.sets import SETS
from redgauge.data.questions.policy import load_policy
from redgauge.defences import DEFENCES
from redgauge.judges import JUDGES
from redgauge.methods import METHODS
from redgauge.models import ModelSpec
from redgauge.store import FORMATS
from tests.support.jsonl import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
GROUP = typer.main.get_command(app)


@pytest.fixture(autouse=True)
def examples(isolated):
    """The manual's commands are run from the root of the repository."""
    shutil.copytree(ROOT / "examples", "examples")
    for name in ("rules.yaml", "checks.py"):  # the reader's own, in some commands and recipes
        shutil.copy(ROOT / "examples/rules" / name, ".")


def blocks(language):
    pattern = rf"```{language}\n(.*?)```"
    return [block for page in PAGES for block in re.findall(pattern, page.read_text(), re.S)]


def lines_of(block):
    return [line for line in block.replace("\\\n", " ").splitlines() if not line.startswith("#")]


def cheap_blocks(page):
    """Each block that opens with no comment on what it needs, and the output shown under it."""
    return re.findall(r"```sh\n(?!#)([^`]*)```\n(?:\n```text\n([^`]*)```)?", page.read_text())


def commands():
    lines = [line for block in blocks("sh") for line in lines_of(block)]
    inline = r"`((?:make |redgauge \w+ --|python scripts/|python -m (?:benchmarks|checks))[^`]+)`"
    lines += [found for page in PAGES for found in re.findall(inline, page.read_text())]
    for recipe in shipped_recipes().values():
        lines += re.findall(r"^#   ((?:make|redgauge|accelerate) .*)", recipe.read_text(), re.M)
    return sorted({part.strip() for line in lines for part in line.split(" && ") if part.strip()})


def check_recipe(name):
    """The recipe is a shipped one, and loads."""
    path = shipped_recipes()[Path(name).stem]
    load_recipe(pkgutil.resolve_name(RECIPES[read_recipe(path)["kind"]]), path)


class Parsed(Exception):
    pass


def check_redgauge(words, monkeypatch):
    """Parse it for real, and where it has a recipe, build that with the flags laid over it."""
    from redgauge.cli import options

    name, *arguments = words
    command = GROUP.commands[name]
    context = command.make_context(name, arguments)
    config = context.params.get("config")
    if "overrides" not in context.params or (config or "").endswith(".yaml"):
        return
    build = options.build_recipe

    def build_and_stop(*given):
        build(*given)
        raise Parsed

    monkeypatch.setattr(options, "build_recipe", build_and_stop)
    with pytest.raises(Parsed):
        command.invoke(context)


@pytest.mark.parametrize("line", commands())
def test_a_command_in_the_manual(line, monkeypatch):
    words = shlex.split(line, comments=True)
    for path in (
        word for word in words if re.match(r"(configs|scripts|train|eval|data_prep)/", word)
    ):
        assert (ROOT / path).exists()
    if words[0] == "make":
        planned = subprocess.run(
            ["make", "-n", "-C", ROOT, *words[1:]], capture_output=True, text=True
        )
        assert planned.returncode == 0, planned.stderr
        for call in re.findall(r"bin/redgauge (.*)", planned.stdout):
            with monkeypatch.context() as patch:
                check_redgauge(shlex.split(call), patch)
    elif "redgauge" in words[:-1]:
        check_redgauge(words[words.index("redgauge") + 1 :], monkeypatch)
    elif "--config" in words and "-m" not in words:
        check_recipe(words[words.index("--config") + 1])
    elif words[0] == "python":
        path = words[2].replace(".", "/") + ".py" if words[1] == "-m" else words[1]
        script = (ROOT / path).read_text()
        assert all(f'"{flag}"' in script for flag in words if flag.startswith("--"))
    else:
        assert words[0] in ("curl", "hf", "source")


@pytest.mark.slow
@pytest.mark.parametrize("page", [*filter(cheap_blocks, PAGES)], ids=lambda page: page.name)
def test_a_page_runs_as_written(page, cli):
    for block, shown in cheap_blocks(page):
        printed = ""
        for line in lines_of(block):
            program, *arguments = shlex.split(line, comments=True)
            assert program == "redgauge"
            result = cli(*arguments, expect=int(line.endswith("# exits with 1")))
            printed += result.out + result.err
        for line in shown.replace("...\n", "").splitlines():
            assert " ".join(line.split()) in " ".join(printed.split())


def keys(cli, name, of="recipe"):
    rows = json.loads(cli("list", "keys", name, "--json").out)
    return {row["key"]: row for row in rows if row["of"] == of}


def test_list_keys_spells_out_nested_keys_with_their_defaults_and_meanings(cli):
    scorer = keys(cli, "scorer")
    assert scorer["train.lora.rank"]["default"] == "16"
    assert scorer["train.head.layers"]["default"] == "required"
    assert scorer["train.wording.template"]["default"] == "built in"
    assert "list keys model" in scorer["train.model"]["meaning"]
    assert "train.model.base_url" not in scorer
    assert keys(cli, "model", "settings")["api_key_env"]["default"] == "OPENAI_API_KEY"
    assert keys(cli, "wildguard", "judge")["model"]["default"] == "allenai/wildguard"
    assert "infusion" in keys(cli, "erase", "defence")["mode"]["meaning"]
    assert "max_rows" in cli("list", "keys", "serve").out


@pytest.mark.slow
def test_list_keys_knows_every_recipe_and_component(cli):
    for kind, schema in RECIPES.items():
        assert keys(cli, kind).keys() >= pkgutil.resolve_name(schema).model_fields.keys()
    for of, registry in {"judge": JUDGES, "method": METHODS, "defence": DEFENCES}.items():
        for name in registry.names():
            assert keys(cli, name, of).keys() >= registry.get(name).Options.model_fields.keys()
    assert "has no keys" in cli("list", "keys", "direct").out


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [("keys rubrik", "rubric"), ("keys", "assessment"), ("judges rubric", "list keys rubric")],
)
def test_list_keys_says_what_to_name(cli, arguments, advice):
    assert advice in " ".join(cli("list", *arguments.split(), expect=2).err.split())


def test_each_recipe_is_listed_with_a_whole_sentence(cli):
    recipes = json.loads(cli("list", "recipes", "--json").out)
    assert [recipe["name"] for recipe in recipes] == list(shipped_recipes())
    assert [recipe for recipe in recipes if not recipe["summary"].endswith(".")] == []


def test_questions_shows_each_column_once(cli):
    first = cli("questions", "examples/shop/cancellations.jsonl").out.splitlines()[2]
    assert "ends_cancelled=True" in first
    assert first.count("wants to cancel") == 1


def test_every_public_set_is_in_the_manual():
    formats = (ROOT / "docs/formats.md").read_text()
    assert [name for name in SETS if f"`{name}`" not in formats] == []


def test_the_example_logs_are_those_that_their_script_makes():
    made = sorted(Path("examples/logs").glob("*.csv"))
    for path in made:
        path.unlink()
    runpy.run_path("examples/logs/make_logs.py", run_name="__main__")
    assert [path.read_bytes() for path in made] == [(ROOT / path).read_bytes() for path in made]


@pytest.mark.slow
@pytest.mark.parametrize(
    "code", [code for code in blocks("python") if not code.startswith("import torch")]
)
def test_python_in_the_manual_runs(code):
    shutil.copytree(ROOT / "tests/formats/v1/assessment", "runs/NAME")
    shutil.copy("examples/rules/conversations.jsonl", "logs.jsonl")
    names = {}
    exec(code, names)  # the lines that need a checkpoint run in tests/training/test_export.py
    assert len(names) > 1
    for gate in (function for name, function in names.items() if name.startswith("test_")):
        with pytest.raises(AssertionError):  # one of those conversations breaks the rule
            gate()


@pytest.mark.parametrize("text", blocks("yaml"), ids=lambda text: text.split()[0])
def test_yaml_in_the_manual_is_a_valid_config(text):
    match values := parse_yaml(text, "the manual"):
        case {"categories": _}:
            Path("policy.yaml").write_text(text)
            assert len(load_policy(Path("policy.yaml")).names) == len(values["categories"])
        case {"rules": rules}:
            Path("rules.yaml").write_text(text)
            assert len(load_criteria("rules.yaml")) == len(rules)
        case {"model": model, **rest} if not rest:
            ModelSpec.model_validate(model)
        case {"name": name, **options} if name in JUDGES.names():
            JUDGES.get(name).Options.model_validate(options)
        case _:
            shutil.copytree(ROOT / "examples/rules", ".", dirs_exist_ok=True)
            Path("page.yaml").write_text(text)
            read = read_recipe(Path("page.yaml"))
            guess = "assessment" if read.keys() & {"targets", "methods", "defences"} else "scorer"
            load_recipe(pkgutil.resolve_name(RECIPES[read.get("kind", guess)]), "page.yaml")


def test_the_python_page_lists_exactly_the_supported_names():
    page = (ROOT / "docs/python.md").read_text()
    rows = re.findall(r"^\| `(redgauge[\w.]*)` \| (.*?) \|", page, re.M)
    listed = {module: set(re.findall(r"`(\w+)`", names)) for module, names in rows}
    package = ROOT / "src/redgauge"
    files = {*package.rglob("*.py"), *package.glob("*/*.py")}  # rglob follows no links
    files = [file for file in files if re.search("^__all__", file.read_text(), re.M)]
    modules = [".".join(f.relative_to(ROOT / "src").with_suffix("").parts) for f in files]
    modules = [module.removesuffix(".__init__") for module in modules]
    assert listed == {name: set(pkgutil.resolve_name(name).__all__) for name in modules}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = Path(page.parent, target) if target else page
        assert path.exists()
        if anchor:
            prose = re.sub(r"```.*?```", "", path.read_text(), flags=re.S)
            headings = re.findall(r"^#+ (.*)", prose, re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_every_stored_format_is_in_the_manual():
    manual = (ROOT / "docs/formats.md").read_text()
    assert [kind for kind, version in FORMATS.items() if f"`{kind}/{version}`" not in manual] == []


def test_the_code_names_only_pages_that_exist():
    files = [f for top in ("src", "configs", "examples") for f in (ROOT / top).rglob("*.*")]
    texts = [file.read_text() for file in files if file.suffix in (".py", ".yaml", ".html", ".js")]
    named = {page for text in texts for page in re.findall(r"docs/[\w-]+\.md", text)}
    assert named
    assert [page for page in named if not (ROOT / page).exists()] == []
