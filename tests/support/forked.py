"""Starts `disa` by a fork of a process that has imported it, which saves seconds at each start."""

import multiprocessing
import os
import subprocess
import sys

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    ["streams.cli.main", "streams.worker.service", "streams.learner.service", __name__]
)


class Forked:
    """As much of `subprocess.Popen` as the tests use."""

    def __init__(self, arguments, environment, log):
        self._process = _CONTEXT.Process(target=_disa, args=(arguments, environment, log))
        self._process.start()
        self.pid, self.kill, self.terminate = (
            self._process.pid,
            self._process.kill,
            self._process.terminate,
        )

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired("disa", timeout)
        return self.returncode

    def send_signal(self, number):
        os.kill(self.pid, number)


def _disa(arguments, environment, log):
    from streams.cli.main import main

    with log.open("ab") as output:
        for stream in (1, 2):
            os.dup2(output.fileno(), stream)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = ["disa", *arguments]
    main()
