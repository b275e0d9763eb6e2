"""The matcher alone. test_guard.py runs the same rules against real programs."""

import json
import os
import shlex
import tomllib
from fnmatch import fnmatchcase
from pathlib import Path

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from sandbox.core.folders import shipped
from sandbox.core.guards import command_guard
from sandbox.core.guards.command_guard import CommandGuard
from sandbox.core.policy import programs
from sandbox.core.policy.command_pattern import may_match, parse_command_rule, surely_matches
from sandbox.core.policy.commands import GRANTED, judge_text
from sandbox.core.policy.invocation import fits, read_command
from sandbox.core.policy.model import CommandSettings, Rule

pytestmark = pytest.mark.pure


def origin_of(source):
    known = {"irreversible": "shipped", GRANTED: "answer", "answers.toml": "answer"}
    return "flag" if source.startswith("--") else known.get(source, "profile")


def rules(default="allow", source="config.toml", **lists):
    return CommandSettings(
        default,
        **{key: tuple(Rule(t, source, origin_of(source)) for t in texts) for key, texts in lists.items()},
    )


def profile(*names):
    merged = CommandSettings()
    for name in names:
        table = tomllib.loads(Path(shipped("profiles"), f"{name}.toml").read_text())["commands"]
        merged = merged._replace(default=table.pop("default", merged.default))
        for key, texts in table.items():
            merged = with_rules(merged, key, name, *texts)
    return merged


def with_rules(commands, key, source, *texts):
    return commands._replace(
        **{key: getattr(commands, key) + tuple(Rule(t, source, origin_of(source)) for t in texts)}
    )


def decide(commands, line):
    return judge_text(commands, shlex.split(line)).decision


def judge(commands, line, program=None, named=None, after=None, vouched=False, files=(), environ=()):
    argv = shlex.split(line) if isinstance(line, str) else line
    named = named or (argv[0] if "/" in argv[0] else f"/usr/bin/{argv[0]}")
    cleared = after.clears if after else frozenset()
    return CommandGuard(commands).judge(
        program or named, named, argv, "/app/src", vouched, lambda: dict(environ), dict(files).get, cleared
    )


SPELLINGS = {
    "git push": (
        "git push; /usr/bin/git push origin main; git -C x push; git -C push push; git -c a=b push;"
        "git --git-dir .git --work-tree=. push; git --no-pager -p push; git-push origin; git send-pack r;"
        "env A=1 git push; env -u A -- git push; xargs -n 1 git push; timeout -k 1 5s nice git push;"
        "git --new-option value push; /lib64/ld-linux-x86-64.so.2 /usr/bin/git push",
        "git; git commit -m push; git stash push; git log push; git -C push status; git help push;"
        "git checkout -b push; git pushy; echo git push; legit push; git -c push status",
    ),
    "git push --force": (
        "git push -f; git push origin main --force; git push -uf origin x; git push origin +main;"
        "git push --mirror; git -C x push -vf",
        "git push; git push -o -f; git push -of; git push -- -f; git push --force-with-lease;"
        "git fetch --force; git push --follow-tags",
    ),
    "git push origin main": ("git push -u origin main; git push origin x main", "git push origin x"),
    "git branch -D": ("git branch -D x; git branch -df x", "git branch -d x"),
    "git branch --delete --force": ("git branch -D x", "git branch -f x"),
    "git stash drop": ("git stash drop 1; git stash -q drop", "git stash push drop; git stash -m drop"),
    "git commit --no-verify": ("git commit -nm x; git commit --no-veri", "git commit -m -n; git commit -mn"),
    "rm -rf": (
        "rm -rf x; rm -fr x; rm -r -f x; rm --recursive --force x; rm x -Rf; rm -rvf x; rm --rec --f x;"
        "busybox rm -fr x",
        "rm -r x; rm -f x; rm -- -rf; rmdir -rf x; git rm -rf x",
    ),
    "rm -rf /": ("rm -fr a /; rm -rf //; rm -rf /.", "rm -rf /tmp/x"),
    "npm publish": (
        "npm publish; npm pub; node /usr/lib/node_modules/npm/bin/npm-cli.js publish; npm -w a publish;"
        "node --no-warnings -r x /usr/bin/npm publish; npm --tag next publish; npm --unheard-of x publish;"
        "npm --json true publish; corepack npm@10 publish",
        "npm run publish; npm install publish; npm -s run publish; npm -w publish test;"
        "node app.js publish; node -e 1 npm publish",
    ),
    "pip install": (
        "pip3 install x; pip3.12 install x; python -m pip install x; python3.11 -Im pip -q install x;"
        "python -mpip install; python -W ignore -m pip install; python /v/bin/pip install x;"
        "python /v/pip/__main__.py install x; python -m pip.__main__ install",
        "pip show install; python -m pipx install; python x.py -m pip install; python -c 1 -m pip install",
    ),
    "python -m pip install": ("pip install x", "python x.py"),
    "python": ("python3 x.py; python3.12 -m pip", "pythonic"),
    "python2": ("python2 x.py", "python3 x.py"),
    "cargo publish": ("cargo +nightly publish; cargo --color never publish", "cargo test publish"),
    "docker push": ("docker image push x; docker -H h push x", "docker run push"),
    "kubectl delete": ("kubectl -n x delete pod; kubectl --context=c delete", "kubectl get delete"),
    "terraform apply": ("terraform -chdir=x apply -auto-approve", "terraform plan -out apply"),
    "mvn deploy": ("./mvnw clean deploy", "mvn -pl deploy test"),
    "curl -X POST": ("curl -sXPOST u; curl --request=POST u; curl u --request POST", "curl -X GET POST"),
    "find -delete": ("find . -name x -delete", "find . -name -delete; find . -depth -type d -ls"),
    "npm run deploy:*": ("npm run-script deploy:web", "npm run deploy"),
    "tool --env prod": ("tool --env prod; tool --env=prod", "tool --env test"),
    "tool deploy": ("tool -v deploy; tool --region x deploy", "tool test deploy"),
    "scripts/deploy.sh": ("./scripts/deploy.sh; bash -eu -o pipefail scripts/deploy.sh", "other/deploy.sh"),
    "git branch $": ("git branch; git -C x -c a=b branch", "git branch x; git branch -D"),
    "git push *": ("git push; git push a b", "git pull"),
}


@pytest.mark.parametrize("rule", SPELLINGS)
def test_a_rule_sees_through_spellings_and_no_further(rule):
    matching, others = (lines.split(";") for lines in SPELLINGS[rule])
    commands = rules(deny=[rule])
    assert [line for line in matching if decide(commands, line) != "deny"] == []
    assert [line for line in others if decide(commands, line) != "allow"] == []


@pytest.mark.parametrize(
    ("rule", "line"),
    [
        ("tool status", "tool --name status delete"),
        ("git push --dry-run", "git push --dry-run --no-dry-run"),
        ("git push --dry-run", "git push -o --dry-run"),
        ("npm publish --dry-run", "npm publish --dry-run=false"),
        ("npm publish --dry-run", "npm publish --dry-run false"),
        ("git push origin", "git push upstream origin"),
        ("python -m build", "./build"),
        ("/usr/bin/tool", "/app/usr/bin/tool"),
        ("rm build $", "rm build src"),
        ("rm build/*", "rm build/../src"),
    ],
)
def test_an_allow_takes_no_benefit_of_the_doubt(rule, line):
    assert decide(rules("deny", allow=[rule]), line) == "deny"
    assert decide(rules("deny", allow=[rule]), rule.removesuffix(" $")) == "allow"


@pytest.mark.parametrize(
    ("lists", "line", "expected"),
    [
        ({"deny": ["git"], "allow": ["git push origin main"]}, "git push origin main", "deny"),
        ({"ask": ["git"], "allow": ["git status"]}, "git status", "allow"),
        ({"ask": ["git push"], "allow": ["git"]}, "git push", "ask"),
        ({"ask": ["git push"], "allow": ["git push"]}, "git push", "ask"),
        ({"ask": ["rm -rf"], "allow": ["rm --force --recursive"]}, "rm -rf x", "ask"),
        ({"ask": ["git push -f"], "allow": ["git push origin main"]}, "git push -f origin main", "ask"),
        ({"ask": ["git push -f"], "allow": ["git push -f origin"]}, "git push -f origin main", "allow"),
        ({"ask": ["python"], "allow": ["pytest"]}, "python -m pytest", "allow"),
        ({"ask": ["twine upload"], "allow": ["python"]}, "python -m twine upload", "ask"),
        ({"ask": ["npm run *:prod"], "allow": ["npm run"]}, "npm run a:prod", "ask"),
    ],
)
def test_precedence(lists, line, expected):
    assert decide(rules(**lists), line) == expected


@pytest.mark.parametrize(
    ("asking", "allowing", "expected"),
    [
        ("irreversible", "config.toml", "allow"),
        ("irreversible", "--allow", "allow"),
        ("config.toml", "--allow", "allow"),
        ("--ask", GRANTED, "allow"),
        ("--ask", "answers.toml", "allow"),
        ("--ask", "/app/my-answers.toml", "ask"),
        ("--ask", "--allow", "ask"),
        ("--ask", "config.toml", "ask"),
        ("config.toml", ".sandbox.toml", "ask"),
    ],
)
def test_an_equal_allow_lifts_an_ask_only_from_higher_up(asking, allowing, expected):
    commands = with_rules(rules(ask=["git push"], source=asking), "allow", allowing, "git  push")
    assert decide(commands, "git push") == expected


def test_a_grant_beats_neither_a_deny_nor_a_narrower_ask():
    commands = rules(ask=["git push", "git push --force"], deny=["git push --delete"])
    commands = with_rules(commands, "allow", GRANTED, judge(commands, "git push origin a").grant)
    lines = ("git push other b", "git push -f", "git push origin :b")
    assert [decide(commands, line) for line in lines] == ["allow", "ask", "deny"]


@pytest.mark.parametrize(
    ("line", "grant"),
    [
        ("npm run build -- --watch", "npm run build"),
        ("git -C x commit -m hello", "git commit"),
        ("python3 -m pytest -x tests", "pytest"),
        ("python3 tools/gen.py out", "gen.py"),
        ("make -j2 check", "make check"),
        ("curl example.com", "curl"),
        ("gh pr view 7", "gh pr view"),
    ],
)
def test_a_lasting_yes_to_an_unlisted_command_names_its_program_and_verbs(line, grant):
    assert judge(rules("ask"), line).grant == grant


def test_one_answer_covers_the_forms_that_a_command_goes_through():
    commands = profile("irreversible")
    script = judge(commands, "npm publish", program="/usr/lib/npm/bin/npm-cli.js")
    assert script.verdict.decision == "ask"
    assert judge(commands, "node /usr/bin/npm publish").verdict.decision == "ask"
    assert judge(commands, "node /usr/bin/npm publish", after=script).verdict.decision == "allow"
    assert judge(commands, "git push", after=script).verdict.decision == "ask"

    push = judge(commands, "git -c alias.p=push p origin")
    assert push.verdict.decision == "ask"
    again = judge(commands, "git push origin", after=push)
    helper = judge(commands, "git-remote-https origin url", after=again)
    assert judge(commands, "git send-pack --stateless-rpc url", after=helper).verdict.decision == "allow"
    assert judge(commands, "git push elsewhere", after=helper).verdict.decision == "ask"


def test_a_narrow_allow_covers_gits_helpers():
    commands = with_rules(profile("irreversible"), "allow", "config.toml", "git push origin")
    push = judge(commands, "git push origin")
    assert judge(commands, "git send-pack url").verdict.decision == "ask"
    assert judge(commands, "git send-pack url", after=push).verdict.decision == "allow"


def test_the_launched_scripts_interpreter_is_the_launched_command_and_vouches_for_nothing():
    commands = rules("deny")
    launched = judge(commands, "/opt/agent", vouched=True)
    interpreter = judge(commands, "node /opt/agent", after=launched)
    assert (interpreter.verdict.decision, interpreter.vouches) == ("allow", False)
    assert judge(commands, "node /opt/other", after=interpreter).verdict.decision == "deny"


@pytest.mark.parametrize(
    ("line", "program", "named", "expected"),
    [
        ("g push", "/usr/bin/git", "./g", "deny"),
        ("ls push", "/usr/bin/git", "/usr/bin/git", "deny"),
        ("git-push origin", "/usr/bin/git", "/usr/bin/git", "deny"),
        ("git push", "/usr/lib/git-core/git-add", "/usr/lib/git-core/git-add", "deny"),
        ("git-log push", "/usr/bin/git", "/usr/lib/git-core/git-log", "allow"),
        ("rm -rf x", "/bin/busybox", "/bin/busybox", "deny"),
        ("rm -rf x", "/bin/echo", "/bin/echo", "allow"),
    ],
)
def test_the_program_is_the_real_one(line, program, named, expected):
    assert judge(rules(deny=["git push", "rm -rf"]), line, program, named).verdict.decision == expected


ALIAS = b"[alias]\n  Up = ship -u\n  ship = push\n  loop = loop\n  push = status\n"


@pytest.mark.parametrize(
    ("line", "files", "environ"),
    [
        ("git up", {"/app/.git/config": ALIAS}, {}),
        ("git -C /other up", {"/other/.git/config": ALIAS}, {}),
        ("git UP", {"/h/.gitconfig": ALIAS}, {"HOME": "/h"}),
        ("git up", {"/app/.git": b"gitdir: /r/w\n", "/r/w/commondir": b"/r\n", "/r/config": ALIAS}, {}),
        ("git p", {}, {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "alias.p", "GIT_CONFIG_VALUE_0": "push"}),
        ("git --config-env alias.p=P p", {}, {"P": "push"}),
    ],
)
def test_git_aliases_are_resolved(line, files, environ):
    commands = rules(deny=["git push"])
    assert judge(commands, line, files=files, environ=environ).verdict.decision == "deny"
    assert judge(commands, line).verdict.decision == "allow"


@pytest.mark.parametrize(
    ("count", "expected"),
    [("", "deny"), ("0", "deny"), ("1", "allow"), (" +1", "allow"), ("2", "deny"), ("9" * 30, "deny")],
)
def test_only_the_variables_that_git_counts_override_an_alias(count, expected):
    environ = {"GIT_CONFIG_COUNT": count}
    for number, meaning in enumerate(["status", "push"] if count not in ("", "0") else ["status"]):
        environ |= {f"GIT_CONFIG_KEY_{number}": "alias.ship", f"GIT_CONFIG_VALUE_{number}": meaning}
    judgement = judge(
        rules(deny=["git push"]), "git ship", files={"/app/.git/config": ALIAS}, environ=environ
    )
    assert judgement.verdict.decision == expected


@pytest.mark.parametrize("config", [ALIAS, b"[broken", b"[alias]\nloop = 'open\n"])
def test_odd_aliases_gain_nothing(config):
    for line in ("git loop", "git push"):
        judgement = judge(rules("deny", allow=["git status"]), line, files={"/app/.git/config": config})
        assert judgement.verdict.decision == "deny"


ORDINARY = """git status; git add -A; git commit -m 'git push'; git stash push; git fetch; git pull --rebase
git reset --hard; git clean -fdx; git push --dry-run; rm -rf build; make -j2 install; cmake --build .
npm ci; npm test; npm run build; npm pack; npm publish --dry-run; npx tsc; pnpm -r test; yarn workspace a test
pip install -e .; python -m pytest -k publish; python -m build; uv run pytest; twine check dist/x
cargo test publish; cargo package; go test ./...; mvn clean install; ./gradlew build publishToMavenLocal
docker build -t push .; docker compose up; kubectl get pods; terraform plan; gh pr view 1; aws s3 ls"""


def test_the_default_profile_is_silent_through_ordinary_work_and_asks_before_the_irreversible():
    commands = profile("irreversible")
    assert [
        line for line in ORDINARY.replace("\n", ";").split(";") if decide(commands, line) != "allow"
    ] == []
    for rule in commands.ask:
        decision, reason = judge_text(commands, shlex.split(rule.text.replace("*", "x")))
        assert (decision, reason.pattern) == ("ask", rule.text)


def test_strict_lets_shells_run_without_vouching():
    commands = profile("irreversible", "launchers", "strict")
    for line in ("bash -lc 'make'", "env make", "find . -exec make ';'", "git -c core.pager=make log"):
        judgement = judge(commands, line)
        assert (judgement.verdict.decision, judgement.vouches) == ("allow", False)
    for line in ("make", "env curl x", "git branch -D x", "git config a.b c", "sed -ni p f", "python x.py"):
        assert decide(commands, line) == "ask"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "start with a program"),
        ("--force", "start with a program"),
        ("git 'push", "quotation"),
        ("curl x | sh", "shell syntax"),
        ("curl|sh", "shell syntax"),
        ("echo >x", "shell syntax"),
        ("make 2>&1", "shell syntax"),
        ("CI=1 npm test", "variables"),
        ("*", "commands.default"),
        ("Bash(git push:*)", "sandbox import"),
        ("a " * 3000, "at most"),
    ],
)
def test_a_rule_that_could_never_match_is_refused(text, cause):
    with pytest.raises(ValueError, match=cause):
        parse_command_rule(text)


def test_every_entry_of_the_table_is_consistent():
    table = json.loads(Path(programs.__file__).with_suffix(".json").read_text())["programs"]
    for name, entry in table.items():
        program = programs.program_named(name)
        assert program.name == name
        assert entry.get("like", name) in table
        assert set(program.inline.split()) <= {
            o.name for o in programs.option_table(program.options).values()
        }
        assert not set(program.synonyms) & set(program.synonyms.values())


def test_the_longest_argument_list_is_judged():
    assert (
        judge(rules(deny=["rm -rf x"]), ["rm", *["-v", "a"] * 100_000, "-rf", "x"]).verdict.decision == "deny"
    )


def test_a_tilde_in_a_rule_is_the_home():
    assert judge_text(rules(deny=["rm -r ~"]), ["rm", "-r", os.path.expanduser("~/")]).decision == "deny"


PROGRAMS = st.sampled_from(["git", "npm", "rm", "python", "tool", "docker", "make", "sh", "cargo", "gh"])
WORDS = "push publish run test image pip a -f -rf -m -c -C -x --force --no-force --x --x=a -- - +a * ~ $ a/"
ARGUMENTS = st.lists(st.sampled_from(WORDS.split()) | st.text(max_size=3), max_size=6)
ARGVS = st.builds(lambda program, arguments: [program, *arguments], PROGRAMS, ARGUMENTS)


@st.composite
def rules_about(draw, argv):
    """Rules made from a command's own words, so that many of them match it."""

    def some():
        texts = []
        for _ in range(draw(st.integers(0, 2))):
            words = [word for word in argv[1:] if "\0" not in word and draw(st.booleans())]
            texts.append(shlex.join([argv[0], *words]))
        return texts

    return rules(draw(st.sampled_from(["allow", "ask"])), allow=some(), ask=some())


@given(st.text("ab*", max_size=7), st.text("ab", max_size=7))
def test_wildcards_agree_with_fnmatch(pattern, text):
    assert fits(pattern, text) == fnmatchcase(text, pattern)


@given(st.text())
def test_any_text_is_a_rule_or_a_value_error(text):
    try:
        assert parse_command_rule(text).name
    except ValueError as error:
        assert "command rule" in str(error)


@given(ARGVS, st.data())
def test_what_surely_matches_may_match(argv, data):
    for rule in data.draw(rules_about(argv)).allow:
        pattern = parse_command_rule(rule.text)
        for reading in read_command(argv[0], argv[1:]):
            assert may_match(pattern, reading) or not surely_matches(pattern, reading)


@given(ARGVS, st.data())
def test_a_command_is_denied_by_its_own_text_whatever_else_is_allowed(argv, data):
    assume("\0" not in "".join(argv) and "~" not in "".join(argv))
    text = shlex.join(argv)
    commands = with_rules(data.draw(rules_about(argv)), "allow", GRANTED, text)
    assert judge(with_rules(commands, "deny", "config.toml", text), argv).verdict.decision == "deny"


@pytest.mark.parametrize("words", ["-f", "origin +main", "--mirror", "origin :old"])
def test_a_yes_to_a_drastic_push_that_no_rule_names_covers_it(words):
    commands, argv = CommandSettings(default="ask"), ["git", "push", *words.split()]
    granted = with_rules(commands, "allow", GRANTED, judge(commands, argv).grant)
    assert judge(granted, argv).verdict.decision == "allow"


@given(ARGVS, st.data())
def test_each_grant_ends_its_question(argv, data):
    commands, asked = data.draw(rules_about(argv)), []
    while (judgement := judge(commands, argv)).verdict.decision == "ask":
        assume(judgement.grant)  # no rule can name a script called *
        assert judgement.verdict.reason.pattern not in asked
        asked.append(judgement.verdict.reason.pattern)
        commands = with_rules(commands, "allow", GRANTED, judgement.grant)


@given(ARGVS, st.data())
def test_the_order_of_rules_does_not_matter(argv, data):
    commands = data.draw(rules_about(argv))
    backwards = commands._replace(allow=commands.allow[::-1], ask=commands.ask[::-1])
    assert judge(commands, argv).verdict.decision == judge(backwards, argv).verdict.decision


@given(
    st.permutations(["-r", "--force", "-v", "a", "b"]), st.lists(st.sampled_from(["-C x", "-c a=b", "-P"]))
)
def test_the_order_and_number_of_options_do_not_matter(arguments, leading):
    assert judge_text(rules(deny=["rm -fR b"]), ["rm", *arguments]).decision == "deny"
    assert decide(rules(deny=["git push"]), f"git {' '.join(leading)} push") == "deny"
    assert decide(rules("deny", allow=["git status"]), f"git {' '.join(leading)} status") == "allow"


def decision_of(guard, program, named, *argv, vouched=False):
    return guard.judge(program, named, list(argv), "/app", vouched, dict, {}.get).verdict.decision


def test_a_program_that_no_rule_names_is_looked_into_once(monkeypatch):
    guard = CommandGuard(rules(deny=["rm"]))
    assert decision_of(guard, "/bin/cc", "/bin/cc", "cc", "a.c") == "allow"
    monkeypatch.delattr(command_guard, "spellings")
    assert decision_of(guard, "/bin/cc", "/bin/cc", "cc", "b.c") == "allow"


def test_a_remembered_program_does_not_speak_for_another_spelling_or_caller():
    guard = CommandGuard(rules("ask", deny=["rm"]))
    assert decision_of(guard, "/bin/busybox", "/app/x", "ls", vouched=True) == "allow"
    assert decision_of(guard, "/bin/busybox", "/app/x", "ls") == "ask"
    assert decision_of(guard, "/bin/busybox", "/app/x", "rm", vouched=True) == "deny"
    assert decision_of(guard, "/bin/rm", "/app/x", "ls", vouched=True) == "deny"
    assert decision_of(guard, "/bin/cc", "/bin/cc", "cc", vouched=True) == "allow"
    assert decision_of(guard, "/bin/cc", "/app/rm", "cc", vouched=True) == "deny"


def test_what_the_guard_remembers_is_bounded():
    guard = CommandGuard(rules(deny=["rm"]))
    for number in range(2 * command_guard.MAX_REMEMBERED + 10):
        decision_of(guard, f"/tmp/{number}", "", "x")
    decision_of(guard, "/tmp/long", "", "x" * 100_000)
    assert 0 < len(guard._unnamed) <= command_guard.MAX_REMEMBERED
    assert max(len(names[2]) for names in guard._unnamed) == 1
