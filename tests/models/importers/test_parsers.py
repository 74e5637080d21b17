import contextlib
import copy
import tomllib
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reflexarc.models.importers import answers, regexes, toml_text
from reflexarc.models.importers.node import Node
from reflexarc.models.importers.yaml_file import parse_yaml
from reflexarc.runtime.errors import InputError
from reflexarc.runtime.files.names import per_name

SCALARS = st.none() | st.booleans() | st.integers(-2, 5) | st.floats() | st.text(max_size=4)
VALUES = SCALARS | st.lists(SCALARS, max_size=4) | st.dictionaries(st.text(max_size=2), SCALARS)


def places(value, path=()):
    keys = (
        value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    )
    return [p for key in keys for p in ((*path, key), *places(value[key], (*path, key)))]


@settings(max_examples=60)
@given(data=st.data())
def test_a_config_with_any_one_value_changed_is_imported_or_refused(desk, deploy, data):
    *parents, key = data.draw(st.sampled_from(places(deploy)))
    table = changed = copy.deepcopy(deploy)
    for parent in parents:
        table = table[parent]
    table[key] = data.draw(VALUES)
    desk.model("m.onnx", 11)
    result = desk.run(*desk.importing(desk.write("deploy.yaml", changed)))
    assert result.status == 0 or (result.status == 2 and result.err.startswith("error: "))


@given(st.lists(st.sampled_from([*"ab1:-[]{},&*!?|'\"#\n ", "!!python/tuple ", "!!int ", "<<: "])))
def test_any_yaml_is_read_or_refused(parts):
    try:
        assert isinstance(parse_yaml("".join(parts), "f"), Node)
    except InputError as error:
        assert str(error).startswith("f: not usable YAML")


def test_yaml_makes_no_python_object(tmp_path):
    call = f"!!python/object/apply:os.mkdir [{tmp_path}/made]"
    file = parse_yaml(f"a: {call}\nb: !!python/tuple [1, 2]\nc: !!python/name:os.getcwd ''", "f")
    assert (file["b"].value, file["c"].value) == ([1, 2], "os.getcwd")
    with pytest.raises(InputError, match=r"f: a: is <object/apply:os\.mkdir>"):
        file["a"].number()
    assert not Path(tmp_path, "made").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[" * 60 + "]" * 60, "nested more than 50"),
        (
            "- &a0 [1]\n" + "".join(f"- &a{i + 1} [*a{i}, *a{i}]\n" for i in range(20)),
            "over 200000",
        ),
        ("a: 1\na: 2", "line 2: a appears twice"),
    ],
    ids=["deep", "large", "repeated"],
)
def test_yaml_has_limits(text, message):
    with pytest.raises(InputError, match=message):
        parse_yaml(text, "f")


@pytest.mark.parametrize(("pattern", "message"), [("(", "not a regular"), ("(a*)*b", "too long")])
def test_a_bad_joint_pattern_is_refused(pattern, message):
    with pytest.raises(InputError, match=message):
        regexes.matches(Node(None, "f"), [pattern], ["a" * 60])


@given(st.text(), st.text())
def test_text_stays_text_in_toml(key, value):
    lines = [*toml_text.comment(value), *toml_text.entry(key, [value] * 3)]
    assert tomllib.loads("\n".join(lines)) == {key: [value] * 3}


@given(st.dictionaries(st.text("ab_*[]?", min_size=1, max_size=5), st.integers(0, 2), min_size=1))
def test_a_table_of_patterns_gives_each_joint_its_own_value(values):
    table = toml_text.compact(values, list(values))
    assert per_name(table, list(values), "key", int) == list(values.values())


@given(st.text('ab.="[]{} 1,', max_size=12))
def test_any_option_is_read_or_refused(text):
    with contextlib.suppress(InputError):
        assert answers.parse_setting(text)[0]
    with contextlib.suppress(InputError):
        assert isinstance(answers.parse_term(text)[1]["term"], str)


def test_joints_can_be_pasted_from_a_trainers_console():
    assert answers.parse_names("['a', 'b']") == answers.parse_names("a, b,") == ["a", "b"]
