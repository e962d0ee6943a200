"""Runs the commands of docs/tutorial.md as they stand, but for the installation."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import psutil
import pytest

from streams.broker import free_port
from tests.support.deployment import PATIENCE_S
from tests.support.paths import ROOT

PAGE = (ROOT / "docs/tutorial.md").read_text()
COMMANDS = "".join(re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL)).splitlines()


class Terminals:
    def __init__(self, folder):
        self.folder, self.started, port = folder, [], free_port()
        self.page = f"http://127.0.0.1:{port}/"
        self.variables = os.environ | {
            "DISA_BROKER": f"127.0.0.1:{free_port()}",
            "DISA_HTTP_PORT": str(port),
        }
        (folder / "examples").symlink_to(ROOT / "examples")

    def start(self, command):
        program, *arguments = shlex.split(command)
        log = self.folder / f"terminal-{len(self.started)}"
        with log.open("wb") as output:
            process = subprocess.Popen(
                [sys.executable, *["-m", "streams"] * (program == "disa"), *arguments],
                cwd=self.folder,
                env=self.variables,
                stdout=output,
                stderr=output,
            )
        self.started.append(process)
        return process, log

    def run(self, command, status=0):
        process, log = self.start(command)
        assert process.wait(600) == status, log.read_text()
        return log.read_text()

    def view(self):
        try:
            return json.load(build_opener(ProxyHandler({})).open(self.page + "view.json"))
        except OSError:
            return None

    def until(self, condition):
        deadline = time.monotonic() + PATIENCE_S
        while not (result := condition()):
            assert time.monotonic() < deadline, self.view()
            time.sleep(0.3)
        return result


@pytest.fixture
def terminals(tmp_path):
    # A shell's background job ignores Ctrl-C, and the commands would inherit that.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    terminals = Terminals(tmp_path)
    yield terminals
    signal.signal(signal.SIGINT, inherited)
    for process in terminals.started:
        process.kill()


def test_it_has_at_most_eight_commands_and_the_readme_leads_there():
    assert len(COMMANDS) <= 8
    assert "docs/tutorial.md" in (ROOT / "README.md").read_text()


@pytest.mark.broker
def test_from_a_log_to_a_verdict(terminals):
    _, write_log, assess, run, serve, go_live, explain, lift = COMMANDS
    assert "disa run --local" in terminals.run(lift, status=1)
    terminals.run(write_log)
    assert "\nWorth trying" in terminals.run(assess)

    deployment, printed = terminals.start(run)
    terminals.until(lambda: terminals.page in printed.read_text())
    assert "Kafka failed" not in json.dumps(terminals.until(terminals.view))
    shop, _ = terminals.start(serve)

    def has(count):
        return (view := terminals.view()) and view["report"]["totals"].get("accepted", 0) > count

    terminals.until(lambda: has(100))
    assert "5% of users are treated" in terminals.run(go_live)
    terminals.until(lambda: (view := terminals.view()) and "Live for 5%" in view["answer"]["mode"])
    explained = terminals.run(explain)
    assert "The mode is live, at a ramp of 5%" in explained
    assert "they saw an ad in 'home'" in explained
    assert "is in the treated arm" in explained
    verdicts = tuple(re.findall(r"(?m)^\| ((?:Too|No|DISA) .*?) \|", PAGE))
    assert terminals.run(lift).splitlines()[-1].startswith(verdicts)

    parts = psutil.Process(deployment.pid).children()
    next(part for part in parts if "worker" in part.cmdline()).kill()
    before = terminals.view()["report"]["totals"]["accepted"]
    terminals.until(lambda: has(before + 5_000))
    assert "The worker was killed by signal 9" in printed.read_text()

    shop.send_signal(signal.SIGINT)
    parts = psutil.Process(deployment.pid).children()
    deployment.terminate()
    assert (shop.wait(60), deployment.wait(90), len(parts)) == (0, 0, 4)
    assert not any(Path(f"/proc/{part.pid}").exists() for part in parts)
