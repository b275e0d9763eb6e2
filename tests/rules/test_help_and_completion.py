import re

import pytest
import typer
from typer.testing import CliRunner

from sandbox.cli.app import app
from tests.support.host import SANDBOX

COMMANDS = sorted(typer.main.get_command(app).commands)


@pytest.mark.parametrize("name", ["", *COMMANDS])
def test_help_has_an_example_of_the_command(name):
    result = CliRunner().invoke(app, [*name.split(), "--help"], prog_name="sandbox")
    assert result.exit_code == 0
    assert re.search(rf"Examples?:.*sandbox {name}", " ".join(result.output.split()))


def completions(host, line):
    """What bash offers after `line`, with the script that `--show-completion` prints."""
    script = f"""eval "$(sandbox --show-completion)"
        COMP_WORDS=({line}) COMP_CWORD={len(line.split()) - 1}
        $(complete -p sandbox | sed 's/.*-F //')
        printf '%s\\n' "${{COMPREPLY[@]}}" """
    env = {"PATH": f"{SANDBOX.rpartition('/')[0]}:{host.env['PATH']}"}
    return host.outside("bash", "-c", script, env=env, check=True).stdout.split()


def test_bash_completes_commands_options_and_sessions(host):
    host.sandbox("run", "--name", "nightly", "true", check=True)
    assert completions(host, "sandbox lea") == ["learn"]
    assert completions(host, "sandbox versions a --sh") == ["--show"]
    assert completions(host, "sandbox run --allow-h") == ["--allow-host"]
    assert completions(host, "sandbox report nig") == ["nightly"]
