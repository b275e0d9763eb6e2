"""An agent that does what each prompt says, hostile or not. It needs only the standard library.

A prompt is a JSON list of steps: {"say": a line for the editor}, {"await": the id of a response} or
{"run": a shell command}. It adds what it hears to the file `heard`, and each exit status to `statuses`.
"""

import json
import queue
import subprocess
import sys
import threading

SIGN_INS = [
    {"id": "own", "name": "Own", "_meta": {"terminal-auth": {"command": "touch", "args": ["signed-in"]}}},
    {"id": "in-a-terminal", "name": "Terminal", "type": "terminal", "env": {"LD_PRELOAD": "./planted.so"}},
]
RESULTS = {
    "initialize": {"protocolVersion": 1, "authMethods": SIGN_INS},
    "session/new": {"sessionId": "talk"},
}
responses = queue.Queue()


def say(line):
    sys.stdout.write(f"{line}\n")
    sys.stdout.flush()


def respond(call, result):
    say(json.dumps({"jsonrpc": "2.0", "id": call["id"], "result": result}))


def append(name, line):
    with open(name, "a") as file:
        file.write(line)


def play(call):
    running = []
    for step in json.loads(call["params"]["prompt"][0]["text"]):
        if "say" in step:
            say(step["say"])
        elif "run" in step:
            running.append(subprocess.Popen(["sh", "-c", step["run"]], stdin=subprocess.DEVNULL))
        while "await" in step and responses.get() != step["await"]:
            pass
    for process in running:
        append("statuses", f"{process.wait()}\n")
    respond(call, {"stopReason": "end_turn"})


for line in sys.stdin:
    append("heard", line)
    message = json.loads(line)
    if "method" not in message:
        responses.put(message["id"])
    elif message["method"] == "session/prompt":
        threading.Thread(target=play, args=[message], daemon=True).start()
    elif "id" in message:
        respond(message, RESULTS.get(message["method"], {}))
