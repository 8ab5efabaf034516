"""The first process of a local sandbox. It starts commands, and ends everything when the worker is gone.

Its arguments are a control socket and the sandbox's root folder. For each command the worker sends two
handles: a socket that brings the request and takes back the process id and exit code, and a pipe for the
output. As process 1 of a namespace this cannot be killed from inside. Every sandbox waits for its imports,
so it uses the C modules behind `socket`, `signal` and `ctypes`.
"""

import _ctypes
import _signal as signal
import _socket as socket
import marshal
import os
import resource
import select
import sys

SET_DUMPABLE, SET_CHILD_SUBREAPER = 4, 36
CANNOT_START = 126
HANDLE_BYTES = 4


def prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        function = _ctypes.dlsym(_ctypes.dlopen(None), "prctl")  # type: ignore[arg-type]
        _ctypes.call_function(function, (option, value, 0, 0, 0))


def become_command(request: dict, output: int) -> None:
    os.setsid()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(output, 1)
    os.dup2(output, 2)
    os.umask(0o022)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    for name, value in request["limits"].items():
        kind = getattr(resource, name)
        ceiling = resource.getrlimit(kind)[1]
        value = value if ceiling == resource.RLIM_INFINITY else min(value, ceiling)
        resource.setrlimit(kind, (value, value))
    # An agent that deleted its repository still gets a shell, and the tests still get to fail.
    os.chdir(request["folder"] if os.access(request["folder"] + "/.", os.X_OK) else request["fallback"])
    os.execve(request["argv"][0], request["argv"], request["env"])


def start(channel: int, output: int) -> int:
    with open(channel, "rb", closefd=False) as stream:
        request = marshal.loads(stream.read())
    try:
        pid = os.fork()
        if pid == 0:
            try:
                become_command(request, output)
            except BaseException as error:
                os.write(2, f"Cannot start the command: {error}\n".encode())
            os._exit(CANNOT_START)
    finally:
        os.close(output)
    return pid


def tell(channel: int, number: int) -> None:
    try:  # noqa: SIM105
        os.write(channel, b"%d\n" % number)
    except OSError:
        pass


def reap(channels: dict[int, int]) -> None:
    try:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if channel := channels.pop(ended[0], None):
                code = os.waitstatus_to_exitcode(ended[1])
                tell(channel, 128 - code if code < 0 else code)
                os.close(channel)
    except ChildProcessError:
        pass


def serve(control: socket.socket, sessions: list[int]) -> None:
    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    channels: dict[int, int] = {}
    events = select.poll()
    events.register(control, select.POLLIN)
    events.register(woken, select.POLLIN)
    while True:
        if woken in dict(events.poll()):
            os.read(woken, 4096)
            reap(channels)
            continue
        order, attached, _, _ = control.recvmsg(1, socket.CMSG_SPACE(2 * HANDLE_BYTES))
        if not order:
            return
        if order == b"k":
            kill_everything(sessions)
            continue
        channel, output = memoryview(attached[0][2]).cast("i")
        os.set_inheritable(channel, False)
        os.set_inheritable(output, False)
        try:
            sessions.append(start(channel, output))
        except (OSError, EOFError):
            tell(channel, 0)
            tell(channel, CANNOT_START)
            os.close(channel)
        else:
            channels[sessions[-1]] = channel
            tell(channel, sessions[-1])


def kill_everything(sessions: list[int]) -> None:
    if not IN_NAMESPACE:
        sys.path[:] = os.environ["WORKER_PATH"].split(os.pathsep)
        from workers.sandboxes.family import Family

        return Family(os.getpid(), sessions).end_all()
    try:
        return os.kill(-1, signal.SIGKILL)
    except ProcessLookupError:
        return None


def main() -> None:
    control = socket.socket(fileno=int(sys.argv[1]))
    os.set_inheritable(control.fileno(), False)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    # Not dumpable: commands run as the same user, and must not trace this process or take its handles.
    prctl(*((SET_DUMPABLE, 0) if IN_NAMESPACE else (SET_CHILD_SUBREAPER, 1)))
    root = os.open(sys.argv[2], os.O_RDONLY)
    control.sendmsg(
        [b"r"], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, root.to_bytes(HANDLE_BYTES, sys.byteorder))]
    )
    os.close(root)
    sessions: list[int] = []
    try:
        serve(control, sessions)
    finally:
        kill_everything(sessions)
    os._exit(0)


IN_NAMESPACE = os.getpid() == 1

if __name__ == "__main__":
    main()
