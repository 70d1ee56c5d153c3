"""Starts a child with the given free pid, which stops itself. Prints a line once it has stopped."""

import ctypes
import os
import signal
import sys

SYS_CLONE3 = 435

wanted = ctypes.c_int(int(sys.argv[1]))
# struct clone_args: exit_signal is the fifth field, set_tid and its length the ninth and tenth.
args = (ctypes.c_uint64 * 10)(0, 0, 0, 0, signal.SIGCHLD, 0, 0, 0, ctypes.addressof(wanted), 1)
pid = ctypes.PyDLL(None, use_errno=True).syscall(SYS_CLONE3, args, ctypes.sizeof(args))
if pid < 0:
    sys.exit(f"clone3: {os.strerror(ctypes.get_errno())}")
if pid == 0:
    os.kill(os.getpid(), signal.SIGSTOP)
    os._exit(0)
os.waitpid(pid, os.WUNTRACED)
print("stopped", flush=True)
os.wait()
