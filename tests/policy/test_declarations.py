"""Each option is declared once, and the flag, the API, profiles, the help and `explain` follow from it."""

import json
import re
import shutil
import typing

import msgspec
import pytest
from typer.testing import CliRunner

from sandbox import api
from sandbox.cli.app import app
from sandbox.cli.run_options import parse
from sandbox.core.errors import SandboxError
from sandbox.core.folders import PACKAGE, Folders, shipped
from sandbox.core.policy.layers import load_policy
from sandbox.core.policy.model import Policy
from sandbox.core.policy.options import RUN_OPTIONS, Options
from sandbox.core.policy.settings import KINDS, SECTIONS, settings_of
from tests.support.host import write
from tests.support.isolation import CHECKOUT

# By kind, so that a new option of a known kind is tested as it is: a good value, how it shows, a bad one.
SAMPLES = {
    "": ("word", "word", ""),
    "grant": ("/usr/share", "/usr/share", "/usr/*"),
    "project folder": ("~/work/app/out", "~/work/app/out", "out/*"),
    "cache": ("npm", "npm", "cpan"),
    "glob": ("/srv/*.pem", "/srv/*.pem", "!keep"),
    "host": ("a.example", "a.example", "http://a.example"),
    "denied host": ("localhost", "localhost", "*"),
    "port": (4321, "4321", 65536),
    "registry": ("npm", "npm", "cpan"),
    "published port": (4321, "4321", 65536),
    "refusal": ("host a.example", "host a.example", "a.example"),
    "remote": ("https://a.example/app", "https://a.example/app", "ftp://a.example/app"),
    "push": ("agent/x", "agent/x", "refs/tags/v1"),
    "request": ("PUT https://a.example/b", "PUT https://a.example/b", "/b"),
    "command": ("make deploy", "make deploy", "a | b"),
    "variables": ("MY_*", "MY_*", "1st"),
    "assignment": ("MINE=canary", "MINE", "1st=x"),
    "text": ("canary", "MINE", "a\0b"),
    "count": (77, "77", 0),
    "duration": ("7m", "7m00s", "soon"),
    "size": ("7GB", "7.0 GB", "big"),
    "memory": ("7GB", "7.0 GB", "7"),
    "control key": ("ctrl-q", "ctrl-q", "q"),
    "control key or none": ("ctrl-q", "ctrl-q", "q"),
}
SETTINGS = {
    f"{name}.{key}": setting
    for name, section in SECTIONS.items()
    for key, setting in settings_of(section).items()
}
every_option = pytest.mark.parametrize("option", RUN_OPTIONS, ids=lambda option: option.name)


def samples(declared):
    """For a setting, or an option that sets none."""
    hint = getattr(declared, "hint", None) or declared.type
    if hint is bool:
        return not declared.default, str(not declared.default).lower(), "yes"
    if typing.get_origin(hint) is typing.Literal:
        other = next(each for each in reversed(typing.get_args(hint)) if each != declared.default)
        return other, other, "other"
    return SAMPLES[next(name for name, kind in KINDS.items() if kind is declared.kind)]


def as_flag(option, value):
    return [option.name] if option.type is bool else [option.name, str(value)]


def as_options(option, value):
    return api.Options(**{option.field: (value,) if option.repeatable else value})


def as_profile(host, key, value):
    default, text = SETTINGS[key].default, json.dumps(value)
    text = f"[{text}]" if default == () else f"{{ MINE = {text} }}" if default == {} else text
    return str(write(host.root / "p.toml", f"{key} = {text}"))


def policy(host, options):
    return load_policy(options, ["sh"], str(host.project), str(host.project), Folders.of(host.env))


def refusal(act, *arguments, **keywords):
    with pytest.raises(SandboxError) as caught:
        act(*arguments, **keywords)
    return str(caught.value)


@pytest.fixture
def output(host, monkeypatch):
    monkeypatch.chdir(host.project)

    def output(*words):
        env = host.env | {"XDG_CONFIG_HOME": None, "XDG_STATE_HOME": None, "COLUMNS": "200"}
        result = CliRunner().invoke(app, words, env=env, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    return output


def line_of(key, shown):
    section, _, name = key.partition(".")
    return rf"(?m)^  ({section}\.)?{name} +(.*, )?{re.escape(shown)}(,|  \(|$)"


@every_option
def test_flag_api_and_profile_set_the_same(host, option):
    good, _, _ = samples(option.setting or option)
    options = as_options(option, good)
    assert parse([*as_flag(option, good), "sh"]) == (options, ["sh"]) and options != Options()
    if key := option.flag.sets:

        def held(options):
            value = getattr(getattr(policy(host, options), key.partition(".")[0]), option.setting.field)
            if option.setting.holds_rules:
                return [rule.text.replace(str(host.home), "~") for rule in value]
            return value

        assert held(options) == held(Options(profile=[as_profile(host, key, good)])) != held(Options())


@every_option
def test_flag_api_and_profile_refuse_a_bad_value_in_the_same_words(host, output, option):
    _, _, bad = samples(option.setting or option)
    by_api = refusal(api.start, ["true"], as_options(option, bad), cwd=host.project, env=host.env)
    if option.type is bool:
        assert by_api == f"Options.{option.field} takes bool"
        assert refusal(parse, [f"{option.name}={bad}", "sh"]) == f"{option.name} takes no value"
        return
    assert by_api.startswith(f"{option.name}: ")
    assert refusal(policy, host, parse([*as_flag(option, bad), "sh"])[0]) == by_api
    assert refusal(output, "explain", *as_flag(option, bad)) == by_api
    if key := option.flag.sets:
        file = as_profile(host, key, bad)
        assert refusal(policy, host, Options(profile=[file])) == by_api.replace(
            option.name, f"{file}: {key}", 1
        )


@every_option
def test_the_api_names_a_value_of_the_wrong_type(option):
    for wrong in (1.5, b"x", {"a": "b"}, [None], 0 if option.type is not int else True):
        message = refusal(api.start, ["true"], api.Options(**{option.field: wrong}))
        assert message.startswith(f"Options.{option.field} takes ")
    assert len(refusal(api.start, ["true"], as_options(option, 10**5000))) < 100


@every_option
def test_an_option_shows_in_the_help_and_in_explain(host, output, option):
    assert re.search(rf"{option.name} .*{re.escape(option.help[:20])}", output("run", "--help"))
    good, shown, _ = samples(option.setting or option)
    # What these name must exist.
    write(host.config / "word.toml", "")
    (host.project / "word").mkdir()
    if option.field == "in_stage":
        host.run("true", "--stage", "--name", "word", check=True)
    command = ["claude"] if option.field in ("auto", "conversations") else []
    flag_line = rf"(?m)^  flag +{' '.join(as_flag(option, shown))}$"
    line = line_of(option.flag.sets, shown.replace("~", str(host.home))) if option.setting else flag_line
    explained = output("explain", *as_flag(option, good), *command)
    assert re.search(line, explained) and not re.search(line, output("explain", *command))
    assert "canary" not in explained


@pytest.mark.parametrize("key", SETTINGS)
def test_a_key_is_checked_explained_and_documented(host, output, key):
    good, shown, bad = samples(SETTINGS[key])
    host.env["SSH_AUTH_SOCK"] = str(write(host.root / "agent", ""))
    explained = output("explain", "-p", as_profile(host, key, good))
    assert re.search(line_of(key, shown), explained) and not re.search(line_of(key, shown), output("explain"))
    assert "canary" not in explained
    assert f"p.toml: {key}" in refusal(policy, host, Options(profile=[as_profile(host, key, bad)]))
    section, _, name = key.partition(".")
    page = (CHECKOUT / "docs/profiles.md").read_text()
    assert re.search(rf"### .*\b{section}\b.*\n(?:(?!###).*\n)*?.*`({section}\.)?{name}`", page)


def test_two_lines_in_one_file_make_a_new_option(host):
    package = shutil.copytree(PACKAGE, host.root / "lib/sandbox")
    for data in ("profiles", "bwrap"):
        shutil.copytree(shipped(data), host.root / "lib" / data)
    model = (package / "core/policy/model.py").read_text()
    key, flag = re.findall(r"(?m)^    (?:max_)?files: Annotated.*\n", model)  # the docstring's example
    model = re.sub(r"(?m)^    processes: .*\n", lambda line: line[0] + key, model) + flag
    write(package / "core/policy/model.py", model)
    host.env["PYTHONPATH"] = str(host.root / "lib")
    assert "--max-files" in host.sandbox("run", "--help").stdout
    assert re.search(r"files +12\n", host.sandbox("explain", "--max-files", "12").stdout)
    assert "--max-files: must be above zero" in host.run("true", "--max-files", "0", refused=True).stderr
    write(host.config / "config.toml", "limits.files = 34")
    assert re.search(r"files +34\n", host.sandbox("explain").stdout)


def test_a_policy_can_be_sent_to_another_process_and_checked_there(host):
    sent = policy(host, Options(profile=["claude"], allow_host=["a.example"], publish=[80], timeout="1h"))
    assert msgspec.convert(json.loads(json.dumps(sent)), Policy) == sent
    with pytest.raises(msgspec.ValidationError):
        wrong = sent._replace(limits=sent.limits._replace(processes="many"))
        msgspec.convert(json.loads(json.dumps(wrong)), Policy)
