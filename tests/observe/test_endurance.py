"""Odd calls and floods."""

import signal
from collections import Counter

import psutil

from tests.support.host import PYTHON, SANDBOX, eventually, write


def python(host, source, *flags):
    return host.sandbox("run", *flags, PYTHON, "-c", source, check=True).stdout


def observer_of(session):
    return next(p for p in psutil.Process(session.pid).children(True) if p.name().startswith("sandbox-obs"))


CHURN = """
import os
for worker in range(16):
    if not os.fork():
        for n in range({count}):
            os.mkdir(folder := f"w{{worker}}-{{n}}")
            os.close(os.open(folder + "/f", os.O_CREAT))
            os.unlink(folder + "/f")
        os._exit(0)
for worker in range(16):
    os.wait()
"""


def outcomes(host):
    return Counter(e["outcome"] for e in host.events(kind="file", area="project") if e["process"])


def test_sixteen_processes_at_once(host):
    python(host, CHURN.format(count=400))
    assert outcomes(host) == {"done": 16 * 400 * 3}
    assert not host.events(kind="file", process=None)


def test_a_low_watch_limit(host):
    lowered = 'echo 8 > /proc/sys/user/max_inotify_watches && exec "$@"'
    command = [SANDBOX, "run", PYTHON, "-c", CHURN.format(count=50)]
    host.outside("unshare", "-Ur", "sh", "-c", lowered, "-", *command, check=True)
    found = outcomes(host)
    assert found["done"] > 0 and found["done"] + found["unconfirmed"] == 16 * 50 * 3
    counted = sum(event["count"] for event in host.events(action="gap"))
    assert counted >= found["unconfirmed"]


FLOOD = """
import os, sys
files = [os.open(name, os.O_CREAT | os.O_WRONLY) for name in "ab"]
print(flush=True), input()
for n in range(int(open("/proc/sys/fs/inotify/max_queued_events").read()) + 99):
    os.write(files[n % 2], b"x")
print(flush=True)
os.mkdir("after")
"""


def test_an_overflowing_inotify_queue_is_a_gap(host):
    session = host.start("run", PYTHON, "-c", FLOOD)
    session.stdout.readline()
    observer = observer_of(session)
    observer.send_signal(signal.SIGSTOP)
    print(file=session.stdin, flush=True)
    session.stdout.readline()
    observer.send_signal(signal.SIGCONT)
    session.communicate()
    assert "overflowed" in host.events(action="gap")[0]["missed"]
    assert host.events(action="mkdir")[0]["outcome"] in ("done", "unconfirmed")


def test_a_thousand_nested_folders_and_paths_past_path_max(host):
    nest = (
        "import os\nfor _ in range(1000): os.mkdir('level'); os.chdir('level')\nopen('leaf', 'w').write('x')"
    )
    python(host, nest + "\nos.execv('/bin/true', ['true'])")
    assert len(host.events(action="mkdir", outcome="done")) == 1000
    assert host.events(action="write", outcome="done")[0]["path"] == f"{host.project}{'/level' * 1000}/leaf"
    host.run("rm -r level", check=True)
    assert len(host.events(action="delete", outcome="done")) == 1001


def test_two_megabytes_of_arguments(host):
    python(host, "import os; os.execv('/bin/true', ['true'] + ['x' * 100_000] * 19 + ['y'] * 9000)")
    assert host.events(action="exec")[-1]["argv"] == ["true"] + ["x" * 100_000] * 19 + ["y"] * 9000


ACROSS_PAGES = """
import ctypes, mmap, struct, sys
pages = mmap.mmap(-1, 4 * 4096)
start = ctypes.addressof(ctypes.c_char.from_buffer(pages))
program, word, array = 4096 - 4, 2 * 4096 - 1, 3 * 4096 - 12
for place, data in {
    program: b"/bin/true", word: b"split", array: struct.pack("QQQ", start + program, start + word, 0)
}.items():
    pages[place : place + len(data)] = data
ctypes.CDLL(None).execv(ctypes.c_void_p(start + program), ctypes.c_void_p(start + array))
sys.exit(1)
"""


def test_arguments_and_pointers_that_lie_across_pages(host):
    python(host, ACROSS_PAGES)
    assert host.events(action="exec", argv=["/bin/true", "split"], outcome="done")


def test_the_observer_keeps_no_descriptor_of_an_ended_process(host):
    script = "for n in $(seq 100); do env true; (: > f); sh -c 'kill -9 $$'; (: > f; exec sleep 0.02) & done"
    session = host.start(
        "run", "sh", "-c", f"{script} 2>/dev/null; wait; echo; while read go; do env true; done"
    )
    session.stdout.readline()
    observer = observer_of(session)

    def is_tidy():
        print(file=session.stdin, flush=True)  # it tidies up only while there is work
        return observer.num_fds() < 30

    eventually(is_tidy)
    session.communicate()


BAD_POINTERS = """
import ctypes, mmap
libc = ctypes.CDLL(None, use_errno=True)
page = mmap.mmap(-1, 8192)
page.write(b"x" * 8192)
start = ctypes.addressof(ctypes.c_char.from_buffer(page))
libc.mprotect(ctypes.c_void_p(start + 4096), 4096, 0)
for pointer in map(ctypes.c_void_p, (0, 8, start + 4090, 1 << 63)):
    for call in (
        lambda: libc.mkdir(pointer, 0), lambda: libc.open(pointer, 1), lambda: libc.rename(b"a", pointer),
        lambda: libc.execve(pointer, None, None), lambda: libc.connect(libc.socket(2, 1, 0), pointer, 16),
        lambda: libc.unlinkat(999, b"a", 0), lambda: libc.fchmod(-1, 0), lambda: libc.listen(999, 1),
        lambda: libc.mkdir(b"y" * 5000, 0), lambda: libc.mkdir(b"", 0), lambda: libc.mkdir(b"z" * 300, 0),
        lambda: libc.execve(b"/bin/true", ctypes.c_void_p(8), None), lambda: libc.unlinkat(0, b"a", 0),
    ):
        print(call(), ctypes.get_errno())
"""


def test_bad_pointers_fail_as_they_do_outside(host):
    assert python(host, BAD_POINTERS) == host.outside(PYTHON, "-c", BAD_POINTERS, check=True).stdout


def test_a_non_dumpable_process(host):
    source = """
import ctypes, os
ctypes.CDLL(None).prctl(4, 0)
folder = os.open(".", os.O_RDONLY)
os.fchmod(os.open("a", os.O_CREAT | os.O_WRONLY, dir_fd=folder), 0o600)
os.mkdir("b")
os.execv("/bin/true", ["true"])
"""
    python(host, source)
    assert [(e["action"], e["outcome"]) for e in host.events(kind="file")] == [
        ("create", "done"),
        ("attributes", "done"),
        ("mkdir", "done"),
    ]
    assert host.events(action="exec", argv=["true"], outcome="done")


THREADS = r"""
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>
static void *churn(void *_) { for (;;) { close(open("f", O_CREAT | O_WRONLY, 0600)); unlink("f"); } }
static void *replace(void *_) { usleep(2000); execl("/bin/true", "from-a-thread", NULL); return 0; }
int main(void) {
    for (int round = 0; round < 40; round++) {
        pthread_t thread;
        pid_t child = fork();
        if (!child) {
            for (int n = 0; n < 3; n++) pthread_create(&thread, 0, churn, 0);
            if (round % 2) pthread_create(&thread, 0, replace, 0);
            churn(0);
        }
        if (round % 2 == 0) { usleep(2000); kill(child, SIGKILL); }
        wait(0);
    }
}
"""


def test_threads_that_exec_or_die_while_paused(host):
    write(host.project / "t.c", THREADS)
    host.outside("cc", "-pthread", "t.c", check=True)
    host.sandbox("run", "./a.out", check=True)
    assert len(host.events(action="exec", argv=["from-a-thread"], outcome="done")) == 20


def test_a_caller_that_ignores_and_blocks_signals(host):
    def quieten():
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGALRM])

    assert host.run("touch a; exit 3", preexec_fn=quieten).returncode == 3
    assert host.events(action="create", outcome="done")
