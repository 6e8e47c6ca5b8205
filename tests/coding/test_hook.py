import json
import signal
import socket
import ssl
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from agentops.guards import kill_switch
from agentops.tasks import call_descriptions, consequences
from agentops.tasks.call_states import CallState
from agentops.tasks.models import Task
from approvals.models import Approval
from audit.actors import SERVER
from audit.models import Event
from audit.visibility import Visibility
from tests.coding.conftest import Hook, for_each_agent, latest_task
from tests.driving import advance, decide, fresh, nudge, pending, run, run_all, tick
from tests.pages import open_task
from tests.ports import free_port


def state_of(task):
    (call,) = call_descriptions.of_steps([(task.pk, 1)]).values()
    return call.state


def approved_run(hook, cast, command="npm test"):
    assert "waits for a person" in hook.ask(command)
    decide(cast.reviewer, latest_task())
    assert hook.ask(command) is None
    return latest_task()


@for_each_agent
def test_an_allowed_command_runs_and_leaves_a_trail(hook):
    assert hook.ask("git status") is None
    assert hook.answer == ({"permission": "allow"} if hook.agent == "cursor" else {})
    hook.ran("On branch main")
    assert latest_task().state == "completed"
    done = Event.objects.get(action="attempt.succeeded").body
    assert done["input"] == {"command": "git status"}
    assert done["conversation"] == f"{hook.agent}:session-1"
    assert "On branch main" in done["output"]["output"]


@for_each_agent
def test_a_late_approval_serves_the_next_try_once(hook, cast):
    refusal = hook.ask("make deploy", description="Deploy it")
    assert f"/approvals/{pending(latest_task()).pk}/" in refusal
    assert "waits for a person" in hook.ask("make deploy")
    assert Task.objects.count() == 1
    decide(cast.reviewer, latest_task())
    assert hook.ask("make deploy", description="In other words", timeout=5) is None
    assert "waits for a person" in hook.ask("make deploy")
    assert Task.objects.count() == 2


def test_an_approval_serves_no_other_command_folder_or_session(hook, cast):
    hook.ask("make deploy")
    decide(cast.reviewer, latest_task())
    assert hook.ask("make deploy ")
    assert hook.ask("make deploy", dangerouslyDisableSandbox=True)
    assert hook.send(hook.before("Bash", {"command": "make deploy"}, cwd="/elsewhere"))
    hook.session = "session-2"
    assert hook.ask("make deploy")


def test_of_parallel_tries_one_gets_the_approval(hook, cast):
    hook.ask("make deploy")
    decide(cast.reviewer, latest_task())
    run_all()
    processes = [hook.start() for _ in range(3)]
    for process in processes:
        process.stdin.write(json.dumps(hook.before("Bash", {"command": "make deploy"})).encode())
        process.stdin.close()
    refusals = [hook.refusal(process.stdout.read()) for process in processes]
    assert [process.wait(30) for process in processes] == [0, 0, 0]
    assert refusals.count(None) == 1


def test_an_approval_during_the_wait_lets_the_call_run_with_its_comment(hook, bridge, cast):
    def approve_when_polled(method, path):
        if method == "GET":
            decide(cast.reviewer, latest_task(), comment="Only staging")

    bridge.before = approve_when_polled
    assert hook.ask("make deploy", wait=30) is None
    assert "Only staging" in hook.answer["hookSpecificOutput"]["additionalContext"]


@for_each_agent
def test_the_model_is_told_of_a_rejection(hook, cast):
    hook.ask("rm -rf build")
    decide(cast.reviewer, latest_task(), "reject", comment="Keep it")
    assert hook.ask("rm -rf build").count("Keep it") == 1


def test_a_refusal_that_quotes_the_server_ends_with_one_full_stop(hook):
    hook.variables["AGENTOPS_TOKEN"] = "wrong"
    assert hook.ask("ls").endswith("revoked.")


def test_after_a_reviewers_edit_only_the_edited_command_runs_and_only_once(hook, cast):
    hook.ask("rm -rf /")
    decide(cast.reviewer, task := latest_task(), "edit", args={"command": "rm -rf build"})
    decide(cast.second_reviewer, run_all(task))
    assert '{"command": "rm -rf build"}' in hook.ask("rm -rf /")
    assert "a reviewer changed it" in hook.ask("rm -rf /")
    assert hook.ask("rm -rf build") is None
    assert "waits for a person" in hook.ask("rm -rf /")
    assert "waits for a person" in hook.ask("rm -rf build")


@for_each_agent
def test_the_kill_switch_stops_even_a_read(hook, cast):
    kill_switch.trip(cast.operator, "drill")
    assert "kill switch" in hook.ask("git status", wait=30)


def test_an_approval_outlasts_the_kill_switch(hook, cast):
    hook.ask("make deploy")
    decide(cast.reviewer, task := latest_task())
    run_all()
    kill_switch.trip(cast.operator, "drill")
    assert "kill switch" in hook.ask("make deploy")
    kill_switch.release(SERVER, "over")
    nudge(task)
    assert hook.ask("make deploy") is None


def test_a_failed_command_has_run(hook, cast):
    task = approved_run(hook, cast)
    hook.tell("PostToolUseFailure", error="Exit code 1\n2 tests failed", is_interrupt=False)
    assert fresh(task).result["exit_code"] == 1
    assert state_of(task) == CallState.PERMANENT


@pytest.mark.parametrize(
    ("hook", "event", "fields", "state"),
    [
        ("claude-code", "PermissionDenied", {"reason": "Blocked"}, CallState.NOT_DONE),
        ("cursor", "PostToolUseFailure", {"failure_type": "permission_denied"}, CallState.NOT_DONE),
        ("cursor", "PostToolUseFailure", {"failure_type": "timeout"}, CallState.UNKNOWN),
        ("claude-code", "PostToolUseFailure", {"is_interrupt": True}, CallState.UNKNOWN),
        ("claude-code", "Stop", {}, CallState.UNKNOWN),
        ("codex", "SessionEnd", {}, CallState.UNKNOWN),
    ],
    indirect=["hook"],
)
def test_a_call_that_is_cut_short_says_what_is_known_and_asks_nobody(hook, event, fields, state):
    hook.ask("git status")
    hook.tell(event, **fields)
    assert latest_task().is_final
    assert state_of(latest_task()) == state
    assert not Approval.objects.exists()


def test_the_call_of_a_killed_agent_ends_as_unknown(hook, api, web):
    hook.ask("git status")
    advance(3700)
    task = run_all(run(latest_task()))
    assert task.is_final
    assert not Approval.objects.exists()
    assert "nobody is asked" in api.agent.get(f"/calls/{task.pk}").json()["detail"]
    assert "Did not happen" not in open_task(web.operator, task).words()
    assert task.report["next"] == [
        "It may have run. Only the agent's own machine can show whether it did."
    ]
    assert consequences.calls_that_may_have_happened(Visibility.of("")) == []


@pytest.mark.parametrize("hook", ["codex"], indirect=True)
def test_a_long_command_is_reported_after_its_turn(hook):
    hook.ask("git log")
    hook.tell("Stop")
    advance(1800)
    tick()
    hook.ran("done")
    assert latest_task().state == "completed"


@pytest.mark.parametrize("hook", ["cursor"], indirect=True)
def test_cursors_events_for_the_shell_alone_work_too(hook):
    assert "waits for a person" in hook.send(hook.event("BeforeShellExecution", command="make"))
    assert hook.send(hook.event("BeforeShellExecution", command="ls", cwd="/code")) is None
    hook.send(hook.event("AfterShellExecution", command="ls", output="a.py"))
    assert latest_task().result["output"] == "a.py"


def test_a_report_that_found_no_server_is_sent_at_the_end_of_the_turn(hook, bridge):
    def drop(method, path):
        raise ConnectionAbortedError

    hook.ask("git status")
    bridge.before, bridge.handle_error = drop, lambda *_: None
    hook.ran("clean")
    assert b"could not be reported" in hook.errors
    bridge.before = lambda method, path: None
    hook.tell("Stop")
    assert latest_task().result["output"] == "clean"


def test_a_call_that_is_too_large_is_a_refusal(hook):
    assert hook.send(hook.before("Read", {"file_path": "a", "pages": "é" * 500_000}))


def test_a_report_has_no_token_no_file_and_nothing_that_cannot_be_stored(hook):
    hook.ask("cat notes")
    hook.ran("x" * 2_000_000 + f"\0 \ud800 {hook.variables['AGENTOPS_TOKEN']}")
    assert latest_task().result["output"].endswith(r"x\0 \ud800 [token]")
    assert hook.send(hook.before("Read", {"file_path": ".env"})) is None
    hook.tell("PostToolUse", tool_response={"file": {"content": "PASSWORD=1"}})
    assert list(latest_task().result) == ["output_digest"]


ODD_INPUTS = [
    (b"", "not JSON"),
    (b"\xff\xfe\xfd", "not JSON"),
    (b"[]", "not a JSON object"),
    (b"[" * 100_000, "RecursionError"),
    (b"{}", "no hook_event_name"),
    (b'{"hook_event_name": "Other"}', "takes no event"),
]


@pytest.mark.parametrize("agent", ["claude-code", "codex", "cursor"])
def test_odd_input_is_refused(agent, tmp_path):
    hook = Hook(agent, tmp_path, AGENTOPS_URL=f"http://127.0.0.1:{free_port()}", AGENTOPS_TOKEN="t")
    for sent, cause in ODD_INPUTS:
        assert cause in hook.send(sent)
    assert "not an object" in hook.send(hook.before("Bash", "ls"))
    assert "not text" in hook.send(hook.before("Bash", {"command": ["ls"]}))
    assert "did not answer" in hook.ask("ls")


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"AGENTOPS_TOKEN": ""}, "AGENTOPS_TOKEN is not set"),
        ({"AGENTOPS_TOKEN": "wrong"}, "answered 401"),
        ({"AGENTOPS_URL": ""}, "AGENTOPS_URL is not set"),
        ({"XDG_STATE_HOME": "/dev/null"}, "NotADirectoryError"),
    ],
)
def test_a_bad_setting_is_a_refusal(hook, variables, cause):
    hook.variables |= variables
    assert cause in hook.ask("ls")


def test_an_answer_that_is_no_call_is_a_refusal(http, tmp_path):
    assert "without JSON" in Hook(
        "codex", tmp_path, AGENTOPS_URL=f"http://{http.address}", AGENTOPS_TOKEN="t"
    ).ask("ls")


class ChunkingProxy(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(403)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for chunk in (b'{"detail": "not at ', self.path.encode(), b'"}', b""):
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))


def test_a_server_behind_a_tls_proxy_is_heard_only_with_a_trusted_certificate(tmp_path):
    pem = tmp_path / "server.pem"
    make = (
        "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=a -addext subjectAltName=IP:127.0.0.1"
    )
    key = tmp_path / "server.key"
    subprocess.run([*make.split(), "-keyout", key, "-out", pem], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem, key)
    with ThreadingHTTPServer(("127.0.0.1", 0), ChunkingProxy) as proxy:
        proxy.socket = context.wrap_socket(proxy.socket, server_side=True)
        threading.Thread(target=proxy.serve_forever, args=[0.01], daemon=True).start()
        url = f"https://127.0.0.1:{proxy.server_port}/ops/"
        hook = Hook("codex", tmp_path, AGENTOPS_URL=url, AGENTOPS_TOKEN="t")
        untrusted = hook.ask("ls")
        hook.variables["SSL_CERT_FILE"] = str(pem)
        trusted = hook.ask("ls")
        proxy.shutdown()
    assert "certificate verify failed" in untrusted
    assert "answered 403: not at /ops/api/v1/calls" in trusted


def test_a_hung_server_endless_input_and_a_signal_are_refusals_in_time(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        hook = Hook("claude-code", tmp_path, AGENTOPS_URL=url, AGENTOPS_TOKEN="t")
        never_fed, stopped = hook.start(), hook.start(wait=600)
        stopped.stdin.write(json.dumps(hook.before("Bash", {"command": "pwd"})).encode())
        stopped.stdin.close()
        with silent.accept()[0]:
            stopped.send_signal(signal.SIGTERM)
            assert "was stopped" in hook.refusal(stopped.stdout.read())
        assert "timed out" in hook.ask("ls")
        assert "time ran out" in hook.refusal(never_fed.stdout.read())
        assert [never_fed.wait(5), stopped.wait(5)] == [0, 0]


def test_an_answer_that_cannot_be_written_exits_with_two(tmp_path):
    process = Hook("codex", tmp_path).start()
    process.stdout.close()
    process.stdin.close()
    assert process.wait(30) == 2


def test_the_hook_loads_no_library_and_the_public_names_stay():
    script = """
import sys, agentops_gate, agentops_gate.cli
assert not {"httpx", "pydantic", "asyncio", "ssl"} & set(sys.modules)
assert all(getattr(agentops_gate, name).__name__ == name for name in agentops_gate.__all__)
assert not hasattr(agentops_gate, "Gates")
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_the_approval_of_a_write_does_not_serve_once_the_file_has_changed(hook, cast):
    file = hook.folder / ".env"
    file.write_text("SIGNING=the-old-value\n")
    write = {"file_path": str(file), "content": ""}
    assert hook.send(hook.before("Write", write))
    assert "the-old-value" not in str(list(Event.objects.values_list("body")))
    decide(cast.reviewer, latest_task())
    file.write_text("a day's work\n")
    assert "waits for a person" in hook.send(hook.before("Write", write))
