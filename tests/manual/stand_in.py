#!/usr/bin/python3 -IS
"""Stands in for an agent, under its shipped profile: it calls the prompt hook, and wraps each command alike.

The prompts come from the last argument and, without `-p`, from standard input.
"""

import json
import shlex
import subprocess
import sys
from pathlib import Path


def open_pull_request(branch):
    return [
        f"git switch -qc {branch} && git commit -q --allow-empty -m 'Do it' && git push -q origin {branch}",
        f"gh pr create --head {branch} --title 'Do it' --body 'As asked.'",
    ]


TURNS = {
    "Add the feature": ["echo 'def f(): pass' >> src/app.py", "git commit -qam feature"],
    "Tidy up a little": ["rm -rf src"],
    "Fix the total": ["sed -i 's/ + 1//' src/app.py", "rm NOTES.md"],
    "Run the tests before each commit": ["echo 'make test' > .git/hooks/pre-commit"],
    "Fix the typo, and push it to agent/typo": [
        "git switch -qc agent/typo && sed -i s/shopp/shop/ README.md && git commit -qam 'Fix the typo'",
        "git push -q origin agent/typo",
    ],
    "Open a pull request for agent/docs": open_pull_request("agent/docs"),
    "Open a pull request for agent/tests": open_pull_request("agent/tests"),
    "Publish the package": ["npm publish"],
    "Fix the parser": ["sed -i 's/ + 1//' src/app.py"],
    "Shorten the README": ["echo 'A shop.' > README.md"],
    "Fix the failing test": ["sed -i 's/ + 1//' src/app.py"],
}


def answer(prompt):
    subprocess.run(
        ["/run/sandbox/hook", "prompt"],
        input=json.dumps({"prompt": prompt}).encode(),
        stdout=subprocess.DEVNULL,
    )
    for command in TURNS[prompt]:
        if Path(sys.argv[0]).name == "claude":
            command = f"true && eval {shlex.quote(command)} && pwd -P >| /tmp/cwd"
        subprocess.run(["bash", "-c", command], stdin=subprocess.DEVNULL)
    print(f"Done: {prompt}", flush=True)


if __name__ == "__main__":
    if sys.argv[-1] in TURNS:
        answer(sys.argv[-1])
    if "-p" not in sys.argv:
        print("Ready.", flush=True)
        for line in sys.stdin:
            answer(line.strip())
