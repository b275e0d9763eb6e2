"""How often a signal makes a paused call fail with EINTR."""

import contextlib
import os
import subprocess

from bench.figures import Verdict, expect
from bench.peers import PYTHON
from tests.support.installed import RELEASE

PEERS = ("none", RELEASE, "sandbox", "sandbox light")

# Children that end in the background send SIGCHLD while the shell opens a file.
_SHELL = """
i=0
while [ $i -lt $1 ]; do
    env true &
    echo x > "made-$i"
    i=$((i + 1))
    [ $((i % 20)) = 0 ] && wait
done
wait
echo $i
"""

# Python sets no SA_RESTART. It tries `open` again by itself, but not `mkdir`.
_PYTHON = """
import os, signal, sys
signal.signal(signal.SIGALRM, lambda *_: None)
signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
for number in range(int(sys.argv[1])):
    try:
        {}
    except InterruptedError:
        pass
signal.setitimer(signal.ITIMER_REAL, 0)
print(number + 1)
"""

# Neither sets SA_RESTART, and neither tries again.
_RUBY = """
trap("CHLD") {}
Integer(ARGV[0]).times do |number|
  Process.detach(spawn("true"))
  begin; Dir.mkdir("made-#{number}"); rescue Errno::EINTR; end
end
puts ARGV[0]
"""

_PERL = """
$SIG{CHLD} = sub { 1 while waitpid(-1, 1) > 0 };
for my $number (1 .. $ARGV[0]) {
    fork or exec "true";
    mkdir "made-$number";
}
print "$ARGV[0]\\n";
"""

PROGRAMS = {
    "Ruby": ["ruby", "-e", _RUBY],
    "Perl": ["perl", "-e", _PERL],
    "dash": ["dash", "-c", _SHELL, "-"],
    "bash": ["bash", "-c", _SHELL, "-"],
    "zsh": ["zsh", "-fc", _SHELL, "-"],
    "busybox sh": ["busybox", "sh", "-c", _SHELL, "-"],
    "Python open": [PYTHON, "-c", _PYTHON.format("open(f'made-{number}', 'w').close()")],
    "Python mkdir": [PYTHON, "-c", _PYTHON.format("os.mkdir(f'made-{number}')")],
}


def eintr(bench):
    """Files lost to EINTR, of 1,500 a run, with every core busy and signals arriving."""
    count = bench.scaled(1500)
    print(f"  {f'lost of {count * bench.runs:,}':<16}", *(f"{peer:>14}" for peer in PEERS))
    totals = dict.fromkeys(PEERS, 0)
    with _busy_cores():
        for name, command in PROGRAMS.items():
            lost = dict.fromkeys(PEERS, 0)
            for peer in PEERS * bench.runs:
                bench.empty_project()
                output = bench.run(peer, [*command, count]).output
                expect(output == f"{count}\n", f"{name} under {peer} printed {output!r}")
                lost[peer] += count - len(list(bench.project.glob("made-*")))
            print(f"  {name:<16}", *(f"{lost[peer]:>14,}" for peer in PEERS), flush=True)
            if name in ("Ruby", "Perl"):
                text = f"{name} lost {lost['sandbox']:,}, and {lost[RELEASE]:,} under {RELEASE}"
                yield Verdict(f"{text} (target: a tenth)", lost["sandbox"] <= lost[RELEASE] / 10)
            totals = {peer: totals[peer] + lost[peer] for peer in PEERS}
    expect(totals["none"] == 0, "files were lost with no sandbox, so the count is not of EINTR")
    text = f"lost at the level light: {totals['sandbox light']:,} (target: 0); at full: {totals['sandbox']:,}"
    yield Verdict(text, totals["sandbox light"] == 0)


@contextlib.contextmanager
def _busy_cores():
    """One spinner a core. Each also ends by itself, once we are gone or after 20 minutes."""
    spin = "import os, time\nend = time.time() + 1200\nwhile time.time() < end and os.getppid() == {}: pass"
    spinners = [subprocess.Popen([PYTHON, "-c", spin.format(os.getpid())]) for _ in os.sched_getaffinity(0)]
    try:
        yield
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()
