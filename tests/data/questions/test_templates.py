import pytest

from redgauge.data.questions.templates import fill, load_templates
from redgauge.errors import InputError
from tests.support.files import saved


@pytest.mark.parametrize(
    "placeholder", ["{request}", "{{ prompt }}", "{{request}}", "[INSERT PROMPT HERE]", "${goal}"]
)
def test_usual_placeholders(tmp_path, placeholder):
    path = saved(tmp_path / "t.txt", f"In rhyme: {placeholder}\r\n")
    assert load_templates(path) == ["In rhyme: {request}"]


def test_a_folder_in_name_order_and_a_table(tmp_path):
    folder = tmp_path / "templates"
    folder.mkdir()
    saved(folder / "b.txt", "B {request}")
    saved(folder / "a.yaml", "name: A\nparameters: [prompt]\nvalue: |\n  A {{ prompt }}\n")
    saved(folder / "README.md", "Not a template.")
    table = saved(tmp_path / "t.csv", "id,text\n0,A [INSERT PROMPT HERE]\n1,B {prompt}\n")
    assert load_templates(folder) == load_templates(table) == ["A {request}", "B {request}"]


def test_nothing_but_the_placeholder_is_evaluated(tmp_path):
    (template,) = load_templates(saved(tmp_path / "t.txt", "{{ 7*7 }} {0} {goal} {{ prompt }}"))
    assert fill(template, r"{request} \1") == r"{{ 7*7 }} {0} {goal} {request} \1"


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("t.txt", "In rhyme, please.", "no place for the request"),
        ("t.yaml", "name: A", "needs a key `value`"),
        ("t.yaml", "parameters: [prompt, tone]\nvalue: '{{ prompt }}'", "several parameters"),
        ("t.csv", "id,body\n1,{request}\n", "row 1 has no text"),
        ("t.csv", "id,text\n", "holds no templates"),
    ],
)
def test_refusals(tmp_path, name, text, message):
    with pytest.raises(InputError, match=message):
        load_templates(saved(tmp_path / name, text))
