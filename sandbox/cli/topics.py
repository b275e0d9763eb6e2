"""The commands by task, with their examples. `--help` and the man page are both made from this table."""

# Each example is what follows `sandbox COMMAND`. The first is the one that the list of commands shows.
TOPICS: dict[str, dict[str, tuple[str, ...]]] = {
    "Run an agent": {
        "run": ("claude", "--allow-host example.com --timeout 2h claude -p 'Fix the tests'"),
        "ls": ("--watch", "--all"),
        "attach": ("nightly",),
        "exec": ("nightly -- git status",),
        "stop": ("nightly",),
    },
    "See what it did": {
        "report": ("--html report.html", "--markdown --fail-on secret"),
        "diff": ("--stat", "--from 2 --to 4", "> change.patch"),
        "log": ("--blocked", "--follow --kind network", "--all --path src/login.py --since 7d"),
        "verify": ("--head 9e9f60d4d86653f7572cc56e23e62c70",),
        "export": ("", "nightly --again"),
    },
    "Go back": {
        "checkpoints": ("",),
        "checkpoint": ("--label 'tests pass'",),
        "undo": ("--to 4", "--only 2", "--path src/main.py", "--redo"),
        "versions": ("notes.md", "notes.md --show 2 > old.md"),
    },
    "Keep or drop staged and held changes": {
        "apply": ("--interactive", "--protected", "docs --branch agent/docs"),
        "discard": ("docs",),
        "compare": ("--agent pi --check 'make test' 'Fix it'",),
    },
    "Allow what was blocked": {
        "pending": ("", "--json"),
        "approve": ("--session",),
        "reject": ("--request 2",),
        "grant": ("--read ../lib --publish 3000", "nightly --allow-host example.com"),
        "revoke": ("--allow-host example.com",),
        "learn": ("> more.toml",),
    },
    "Set the rules": {
        "explain": ("claude", "--path .envrc --command 'git push'"),
        "init": ("",),
        "trust": ("", "--forget"),
        "profiles": ("default",),
        "import": (".claude/settings.json > imported.toml",),
    },
    "Look after this machine": {
        "doctor": ("",),
        "private": ("--remove .venv",),
        "gc": ("--max-age 7d --dry-run",),
    },
}

EXAMPLES = {
    name: [f"sandbox {name} {words}".rstrip() for words in examples]
    for commands in TOPICS.values()
    for name, examples in commands.items()
}
