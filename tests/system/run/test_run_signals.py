"""A job under `gpubroker run` meets its caller, its terminal and signals as it would alone."""

import contextlib
import os
import signal
from pathlib import Path

import pytest

from harness import wait_until
from harness.jobs import process_state, run_job, start_job, wait_for_no_leases, wait_for_state
from harness.process import BARE_PYTHON
from harness.terminal import CTRL_C, CTRL_Z, Terminal

# Prints each signal's number. Real-time signals are taken last, so MARK follows all that was due.
LISTEN = """
import os, signal
signals = signal.valid_signals() - {signal.SIGCONT}
signal.pthread_sigmask(signal.SIG_BLOCK, signals)
print("listening", os.getpid(), flush=True)
while True:
    print("got", int(signal.sigwait(signals)), flush=True)
"""
LISTENER = [*BARE_PYTHON, "-c", LISTEN]
MARK = int(signal.SIGRTMIN)


def start_listener(machine):
    job = start_job(machine, "--mem 1G", *LISTENER)
    job.stdout.wait_for("listening")
    return job


def session_of(pid):
    with contextlib.suppress(ProcessLookupError):
        return os.getsid(int(pid))


def first_word(path):
    return os.path.basename(path.read_bytes().split(b"\0")[0])


def hold_back(run):
    """So that a second delivery comes after the job has taken the first, and cannot merge."""
    run.signal(signal.SIGSTOP)
    wait_for_state(run.pid, "T")


@pytest.fixture
def shell(machine, broker):
    with Terminal(machine, "bash", "--norc", "--noediting", "-i") as terminal:
        terminal.wait_for("ready> ")
        yield terminal


def test_input_output_and_exit_code_pass_through(machine, broker):
    result = run_job(
        machine, "--mem 1G", "sh", "-c", "cat; echo err >&2; exit 75", input="a\nb", status=75
    )
    assert result.stdout == "a\nb"
    assert result.stderr.splitlines()[1] == "err"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL, signal.SIGQUIT])
def test_death_by_a_signal_is_reported_as_such(machine, broker, number):
    run_job(machine, "--mem 1G", "sh", "-c", f"kill -{number:d} $$", status=-number)
    wait_for_no_leases(broker)


def test_the_job_inherits_what_it_would_alone(machine, broker):
    def arrange():
        for number in (signal.SIGHUP, signal.SIGCHLD, signal.SIGPIPE):
            signal.signal(number, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_SETMASK, {signal.SIGUSR1, signal.SIGTERM})
        os.close(0)

    for command, status in [
        (["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status", "/no/such/file"], 2),
        (["ls", "/proc/self/fd"], 0),
    ]:
        alone = machine.run(*command, preexec_fn=arrange, status=status)
        under_run = run_job(machine, "--mem 1G", *command, preexec_fn=arrange, status=status)
        assert under_run.stdout == alone.stdout


def test_signals_sent_to_run_reach_the_job(machine, broker):
    job = start_listener(machine)
    for name in ("TERM", "INT", "HUP", "QUIT", "USR1", "USR2", "ALRM", "WINCH", "PIPE", "TERM"):
        number = signal.Signals["SIG" + name]
        job.signal(number)
        assert job.stdout.read_line() == f"got {number:d}"


def test_a_signal_to_the_group_arrives_once(machine, broker):
    job = start_listener(machine)
    hold_back(job)
    os.killpg(job.pid, signal.SIGTERM)
    assert job.stdout.read_line() == f"got {signal.SIGTERM:d}"
    job.signal(signal.SIGCONT)
    job.signal(MARK)
    assert job.stdout.read_line() == f"got {MARK}"

    job.signal(signal.SIGTERM)
    assert job.stdout.read_line() == f"got {signal.SIGTERM:d}"


def test_killall_would_find_run_alone_and_so_not_pass_for_a_signal_to_the_group(machine, broker):
    job = start_listener(machine)
    family = [pid for pid in os.listdir("/proc") if pid.isdigit() and session_of(pid) == job.pid]

    def named_gpubroker(pid):
        return any(
            b"gpubroker" in first_word(Path("/proc", pid, file)) for file in ("comm", "cmdline")
        )

    assert len(family) == 3
    wait_until(lambda: list(filter(named_gpubroker, family)) == [str(job.pid)])


def test_ctrl_c_arrives_once(machine, broker):
    with Terminal(machine, "gpubroker", "run", "--mem", "1G", *LISTENER) as terminal:
        terminal.wait_for("listening")
        hold_back(terminal.process)
        terminal.type(CTRL_C)
        assert terminal.wait_for(r"got (\d+)\r")[1] == f"{signal.SIGINT:d}"
        terminal.process.signal(signal.SIGCONT)
        terminal.process.signal(MARK)
        assert terminal.wait_for(r"got (\d+)\r")[1] == str(MARK)


def test_ctrl_c_reaches_a_job_that_made_its_own_group(shell):
    shell.type("gpubroker run --mem 1G -- timeout 1h sh -c 'echo $((6 * 7)); exec sleep 1000'\n")
    shell.wait_for("42\r")
    shell.type(CTRL_C)
    shell.wait_for(r"peak(?s:.*)ready> ")


def test_ctrl_c_leaves_a_shell_loop(machine, broker):
    loop = "for i in 1 2; do gpubroker run --mem 1G -- cat; done"
    with Terminal(machine, "bash", "-c", loop) as terminal:
        terminal.type("echoed\n")
        terminal.wait_for(r"echoed(?s:.*)echoed")
        terminal.type(CTRL_C)
        assert terminal.process.wait() == -signal.SIGINT
        assert terminal.text.count("granted") == 1


def test_a_hangup_reaches_the_job_when_run_leads_the_session(machine, broker):
    with Terminal(machine, "gpubroker", "run", "--mem", "1G", "sleep", "1000") as terminal:
        terminal.wait_for("granted")
        terminal.hang_up()
        assert terminal.process.wait() == -signal.SIGHUP
    wait_for_no_leases(broker)


def test_ctrl_z_suspends_the_job_and_fg_resumes_it(shell):
    script = "echo job $$ of $PPID; read a; echo took-$a; read b </dev/tty; echo took-$b; exit 3"
    shell.type(f"gpubroker run --mem 1G -- sh -c '{script}'\n")
    pids = shell.wait_for(r"job (\d+) of (\d+)\r").groups()
    for word in ("one", "two"):
        shell.type(CTRL_Z)
        shell.wait_for(r"Stopped(?s:.*)ready> ")
        assert [process_state(pid) for pid in pids] == ["T", "T"]
        shell.type("fg\n")
        for pid in pids:
            wait_for_state(pid, "S")
        shell.type(word + "\n")
        shell.wait_for(f"took-{word}")
    shell.wait_for("ready> ")
    shell.type("echo status $?\n")
    shell.wait_for("status 3")


def test_a_job_in_the_background_stops_when_it_reads_the_terminal(shell):
    shell.type("set -b; gpubroker run --mem 1G -- sh -c 'read a; echo got-$a' &\n")
    shell.wait_for("Stopped")
    shell.type("fg\nit\n")
    shell.wait_for("got-it")


def test_a_job_stopped_by_its_own_pid_can_be_continued_so(machine, broker):
    job = start_job(machine, "--mem 1G", "sh", "-c", "echo $$; kill -STOP $$; exit 3")
    pid = int(job.stdout.read_line())
    wait_for_state(pid, "T")
    os.kill(pid, signal.SIGCONT)
    assert job.wait() == 3


def test_suspending_a_job_does_not_outlast_its_time(shell, broker):
    shell.type("set -b; gpubroker run --mem 1G --time 500ms -- sh -c 'kill -TSTP 0; sleep 1000'\n")
    shell.wait_for("Exit 124")
    wait_for_no_leases(broker)


def test_a_suspended_job_can_be_released(machine, broker, shell):
    shell.type("gpubroker run --mem 1G --name nap -- sh -c 'kill -TSTP 0; sleep 1000'\n")
    shell.wait_for("Stopped")
    machine.cli("release", "--name", "nap", "--force")
    assert broker.status()["leases"] == []


def test_a_stderr_that_nobody_reads_does_not_harm_the_job(machine, broker):
    reader, writer = os.pipe()
    script = "echo started; read line; exit 3"
    job = start_job(machine, "--mem 1G", "sh", "-c", script, stderr=writer)
    os.close(writer)
    wait_until(lambda: job.stdout.text)
    os.close(reader)
    assert job.finish() == 3
