"""How much of the disk saved versions take."""

import os
import random
from pathlib import Path

from bench.figures import expect, judge
from sandbox.core.linux.beneath import remove_tree

MB = 1_000_000


def stored_once(bench):
    """Three sessions each overwrite, delete and make 30 files of equal content: 20 MB, 100 kB and 3 kB."""
    sizes = (bench.scaled(20 * MB), 100_000, 3000)
    for size in sizes:
        (bench.project / f"seed{size}").write_bytes(random.Random(size).randbytes(size))
    copy = "for seed in seed*; do for n in $(seq 10); do cp $seed {0}$n$seed; done; done".format
    script = f"for file in written*; do : > $file; done; rm deleted*; {copy('made')}"
    for _ in range(3):
        bench.execute(["sh", "-c", f"rm -f made*; {copy('written')}; {copy('deleted')}"])
        bench.run("sandbox", ["sh", "-c", script])
    stored = _stored(bench)
    bench.execute([bench.command_of("sandbox"), "undo", "--yes"])
    for size in sizes:
        names = (f"seed{size}", f"written7seed{size}", f"deleted7seed{size}")
        expect(len({(bench.project / name).read_bytes() for name in names}) == 1, "undo gave other bytes")
    print(f"  {stored / MB:,.2f} MB stored, of {90 * sum(sizes) / MB:,.0f} MB")
    yield judge("stored / one copy of each content", stored / sum(sizes), "at most", 1.1)


def log(bench):
    """A log of 1 GB gets 100 kB more between each two of 100 checkpoints."""
    append = "head -c 100000 /dev/urandom"
    yield _log(bench, "opened for each append", f"while read _; do {append} >> app.log; echo appended; done")
    remove_tree(bench.env_of("sandbox")["XDG_STATE_HOME"])
    yield _log(bench, "kept open", f"while read _; do {append} >&3; echo appended; done 3>> app.log")


def _log(bench, how, script):
    size, step, count = bench.scaled(1000) * MB, 100_000, bench.scaled(100)
    path, sandbox, noise = bench.project / "app.log", bench.command_of("sandbox"), random.Random(0)
    with path.open("wb") as file:
        for _ in range(size // MB):
            file.write(noise.randbytes(MB))
    numbers = []
    with bench.start(bench.wrapped("sandbox", ["sh", "-c", script])) as session:
        for _ in range(count):
            print(file=session.stdin, flush=True)
            expect(session.stdout.readline() == "appended\n", "the session ended early")
            numbers.append(bench.execute([sandbox, "checkpoint"]).output.strip())
        session.communicate("")
    beyond, half = _stored(bench) - size, (count + 1) // 2
    with path.open("rb") as file:
        end = os.pread(file.fileno(), step, size + (half - 1) * step)
    bench.execute([sandbox, "undo", "--to", numbers[half - 1], "--yes"])
    with path.open("rb") as file:
        expect(os.pread(file.fileno(), MB, size + (half - 1) * step) == end, "the rewind gave other bytes")
    print(f"  {how}: {beyond / MB:,.2f} MB stored beyond one copy, for {count * step / MB:,.2f} MB appended")
    return judge(f"{how}: stored beyond one copy / appended", beyond / (count * step), "at most", 1.25)


def _stored(bench):
    """The blocks of all saved versions, each file once."""
    state = Path(bench.latest()[0].path).parent.parent
    shelves = (
        "store/*",
        "sessions/*/results",
        *(f"sessions/*/{name}/*" for name in ("originals", "contents", "pieces")),
    )
    found = (path.lstat() for pattern in shelves for path in state.glob(pattern))
    return sum({status.st_ino: status.st_blocks * 512 for status in found}.values())
