"""The daemon, or a peer, as a process whose log, endpoints and cost can be read."""

import json
import os
import sys
import tempfile
from collections.abc import Mapping
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from typing import Self

from tests.testbed.api import Json
from tests.testbed.processes import Arguments, Launcher, cpu_seconds

TOPO_UPDATER = Path(os.environ.get("PROGRAM_UNDER_TEST") or Path(sys.executable).with_name("topo-updater"))


class Exporter:
    def __init__(
        self,
        launcher: Launcher,
        command: Arguments,
        env: Mapping[str, str] | None = None,
        port: int = 8080,
        first_program: Path | None = None,
    ) -> None:
        self._first_program = first_program
        self._launcher, self._command, self._env, self.port = launcher, command, env, port
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115 - closed on exit

    def __enter__(self) -> Self:
        self.start(self._first_program)
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        self.kill()
        if failure:
            print(f"--- the exporter's log\n{self.log_text()[-6000:]}", file=sys.stderr)
        self._log.close()

    def start(self, program: Path | None = None) -> None:
        """`program` is another build, which runs this once with the same arguments."""
        command = [program, *self._command[1:]] if program else self._command
        self.process = self._launcher.popen(command, self._env, stdout=self._log, stderr=self._log)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def terminate(self) -> int:
        self.process.terminate()
        return self.process.wait(30)

    def log_text(self) -> str:
        return os.pread(self._log.fileno(), 1 << 26, 0).decode(errors="replace")

    def logged(self, finding: str) -> list[Json]:
        """The warnings about one kind of finding."""
        lines = map(json.loads, self.log_text().split("\n")[:-1])
        return [line for line in lines if line.get("finding") == finding and line["level"] == "warning"]

    def http(self, path: str) -> tuple[int, str]:
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=10)) as connection:
            connection._create_connection = self._launcher.connect
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read().decode()

    def is_ready(self) -> bool:
        return self.http("/readyz")[0] == 200

    def metric(self, sample: str) -> float:
        """0 for a sample that is not there."""
        lines = (line.rpartition(" ") for line in self.http("/metrics")[1].splitlines())
        return next((float(value) for name, _, value in lines if name == sample), 0)

    def findings(self, kind: str) -> float:
        return self.metric(f'topo_updater_findings{{kind="{kind}"}}')

    def status(self, field: str) -> int:
        """From /proc, in KiB where it is a size."""
        lines = Path(f"/proc/{self.process.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(f"{field}:"))

    def cpu_seconds(self) -> float:
        return cpu_seconds(self.process)
