"""Runs a command in this process's stead, while this one stays to have the last word."""

from __future__ import annotations

import ctypes
import os
import resource
import signal
import subprocess

from .._core.errors import NpuCompatError

#: The signals with which a user or a scheduler steers a job.
_PASSED_ON = {
    signal.SIGHUP,
    signal.SIGINT,
    signal.SIGQUIT,
    signal.SIGTERM,
    signal.SIGUSR1,
    signal.SIGUSR2,
    signal.SIGALRM,
}
#: Linux's numbers for the request in `prctl`, and for a signal that a terminal has sent.
_SET_PARENT_DEATH_SIGNAL = 1
_SENT_BY_THE_KERNEL = 0x80


def run(command: list[str], environment: dict[str, str]) -> int:
    """Its exit status, or minus the signal that ended it."""
    awaited = {*_PASSED_ON, signal.SIGCHLD}
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If it is ignored, it never arrives.
    blocked_before = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)

    def prepare_child() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked_before)
        ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)

    try:
        child = subprocess.Popen(
            command, env=environment, close_fds=False, preexec_fn=prepare_child
        )
    except OSError as error:
        raise NpuCompatError(f"cannot run {command[0]}: {error.strerror}") from None
    while child.poll() is None:
        arrived = signal.sigwaitinfo(awaited)
        # A terminal signals the child too, and one Ctrl-C must not count as two.
        if arrived.si_signo in _PASSED_ON and arrived.si_code != _SENT_BY_THE_KERNEL:
            child.send_signal(arrived.si_signo)
    return child.returncode


def end_as(status: int) -> int:
    """Die of the signal that the child died of, if it did. Otherwise give its exit status."""
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # Ours would replace the child's.
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {-status})
        os.kill(os.getpid(), -status)
    return status
