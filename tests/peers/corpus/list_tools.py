"""Installs the servers of servers.txt in FOLDER, and prints all their tools as one list.

Run it as root. Each server runs as nobody, with made-up credentials and no network.
"""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

CONFINED = "unshare --net --pid --kill-child setpriv --reuid 65534 --regid 65534 --clear-groups"
TOKENS = """SLACK_BOT_TOKEN SLACK_TEAM_ID GITLAB_PERSONAL_ACCESS_TOKEN PRIVATE_APP_ACCESS_TOKEN
FIRECRAWL_API_KEY API_TOKEN TAVILY_API_KEY LINEAR_API_TOKEN JIRA_USERNAME JIRA_API_TOKEN
CONFLUENCE_USERNAME CONFLUENCE_API_TOKEN"""
HELLO = {
    "protocolVersion": "2025-06-18",
    "capabilities": {},
    "clientInfo": {"name": "corpus", "version": "1"},
}


def install(folder: Path, registry: str, package: str) -> Path:
    """Returns the folder that has its programs."""
    place = folder / package.replace("/", "-")
    if registry == "npm":
        command = ["npm", "install", "--ignore-scripts", "--omit=optional", "--prefix", place]
        programs = place / "node_modules/.bin"
    else:
        command = ["uv", "pip", "install", "-p", sys.executable, "--no-build", "--target", place]
        programs = place / "bin"
    if not programs.exists():
        subprocess.run([*command, package], stdout=sys.stderr, check=False)
    return programs


def definitions(programs: Path, command: list[str], path: str) -> Iterator[dict[str, Any]]:
    """The server's instructions come as one more tool."""
    home = programs.parent / "home"
    home.mkdir(parents=True, exist_ok=True)
    home.chmod(0o777)
    variables = dict.fromkeys(TOKENS.split(), "made-up")
    variables |= dict.fromkeys(["JIRA_URL", "CONFLUENCE_URL"], "https://example.atlassian.net")
    variables |= {"HOME": home, "PATH": f"{programs}:{path}", "PYTHONPATH": programs.parent}
    argv = ["timeout", "--signal=KILL", "90", *CONFINED.split(), *command]
    pipe = subprocess.PIPE
    with subprocess.Popen(argv, stdin=pipe, stdout=pipe, env=variables, cwd=home) as server:

        def send(**message: object) -> None:
            server.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
            server.stdin.flush()

        send(id=1, method="initialize", params=HELLO)
        for line in server.stdout:
            reply = json.loads(line) if line.startswith(b"{") else {}
            result = reply.get("result", {})
            if "instructions" in result:
                yield {"name": "(instructions)", "description": result["instructions"]}
            if reply.get("id") == 1:
                send(method="notifications/initialized")
                send(id=2, method="tools/list")
            elif reply.get("id") == 2:
                yield from result.get("tools", [])
                break
        server.terminate()


def main() -> None:
    folder = Path(sys.argv[1]).resolve()
    tools = []
    for line in Path(__file__).with_name("servers.txt").read_text().splitlines():
        registry, package, *command = line.split()
        listed = list(definitions(install(folder, registry, package), command, os.environ["PATH"]))
        print(f"{len(listed)} from {package}", file=sys.stderr)
        tools += listed
    json.dump({"tools": tools}, sys.stdout)


main()
