"""Finding Java, and running a JVM that cannot outlive this process."""

import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from streams.errors import BrokerError

_OLDEST_JAVA = 17
_ADVICE = (
    f"Apache Kafka needs Java {_OLDEST_JAVA} or later: install one (on Debian or Ubuntu, "
    "`apt install default-jre-headless`) and put it on PATH or in JAVA_HOME."
)

# The shell becomes the JVM, and leaves a watcher that reads a pipe from us. However we end, the
# pipe closes and the watcher kills its own process group, which holds only itself and the JVM.
_TETHER = 'exec 3<&0; (read -r _ <&3; kill -s KILL 0) & exec "$@" 3<&- </dev/null'


def find_java() -> str:
    """Return the path of a Java that can run Kafka: JAVA_HOME's, or else the one on PATH."""
    home = os.environ.get("JAVA_HOME")
    candidates = [shutil.which(Path(home, "bin", "java")) if home else None, shutil.which("java")]
    problem = "Java was not found."
    for java in filter(None, candidates):
        version = _major_version(java)
        if version is not None and version >= _OLDEST_JAVA:
            return str(Path(java).absolute())
        problem = f"{java} is Java {version}, too old." if version else f"{java} does not run."
    raise BrokerError(f"{problem} {_ADVICE}")


def _major_version(java: str) -> int | None:
    try:
        reply = subprocess.run([java, "-version"], capture_output=True, timeout=60, check=False)
    except (OSError, subprocess.TimeoutExpired):
        return None
    found = re.search(rb'version "(?:1\.)?(\d+)', reply.stderr + reply.stdout)
    return int(found[1]) if found else None


class Jvm:
    """One Java process, whose output is appended to a log file."""

    def __init__(self, command: Sequence[str], directory: Path, log: Path) -> None:
        self._log = log
        with log.open("ab") as output:
            self._log_offset = output.tell()
            self.process = subprocess.Popen(
                ["/bin/sh", "-c", _TETHER, "disa-broker", *command],
                cwd=directory,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                start_new_session=True,  # Ctrl-C reaches us, and we stop clients before Kafka
            )

    def end(self) -> None:
        """Kill the process if it still runs, and dismiss its watcher."""
        self.process.kill()
        self.process.wait()
        if self.process.stdin:
            self.process.stdin.close()

    def output(self) -> str:
        """Return what this process has logged."""
        with self._log.open("rb") as log:
            log.seek(self._log_offset)
            return log.read().decode(errors="replace")

    def cause_of_death(self) -> str:
        """Say why the process ended: the signal, or the last exception that it logged."""
        status = self.process.returncode
        if status < 0 or status > 128:
            return f"it was ended by signal {abs(status) % 128}"
        lines = self.output().strip().splitlines()
        exceptions = [line for line in lines if re.search(r"\w(Exception|Error): ", line)]
        return (exceptions or lines or [f"exit status {status}"])[-1].strip().rstrip(".")
