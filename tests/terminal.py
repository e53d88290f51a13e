"""A pseudo-terminal, with the test as the person in front of it."""

import fcntl
import os
import select
import signal
import termios
import time

from harness import PATIENCE


class Terminal:
    """Both ends stay open, so that the modes can be read after the program has gone."""

    def __init__(self, caller):
        self.caller = caller
        self.main, self.side = os.openpty()
        self.process = None
        self.shown = b""
        self.seen = 0
        self.resize(24, 80)

    def start_on_host(self, argv, **options):
        """Starts a program that has this as its controlling terminal."""

        def take_control():
            fcntl.ioctl(self.side, termios.TIOCSCTTY, 0)
            # The tests themselves may have been started in the background, or under nohup.
            for number in [signal.SIGINT, signal.SIGHUP]:
                signal.signal(number, signal.SIG_DFL)

        streams = dict.fromkeys(["stdin", "stdout", "stderr"], self.side)
        self.process = self.caller.start_on_host(argv, before=take_control, **streams | options)
        return self.process

    def run(self, *args, **options):
        return self.start_on_host([self.caller.binary, "run", *args], **options)

    def type(self, keys):
        os.write(self.main, keys.encode())

    def resize(self, rows, columns):
        termios.tcsetwinsize(self.main, (rows, columns))

    def modes(self):
        return termios.tcgetattr(self.side)

    def is_raw(self):
        return not self.modes()[3] & (termios.ICANON | termios.ECHO | termios.ISIG)

    def read(self, seconds):
        """Takes what is there to be shown, and tells whether there was anything."""
        is_ready = bool(select.select([self.main], [], [], seconds)[0])
        if is_ready:
            self.shown += os.read(self.main, 65536)
        return is_ready

    def read_until(self, condition, what):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert time.monotonic() < deadline, f"no {what} after {self.shown[-1000:]!r}"
            self.read(0.02)

    def expect(self, text):
        """Waits for `text` to be shown, later than what was last expected."""
        wanted = text.encode()
        self.read_until(lambda: wanted in self.shown[self.seen :], repr(text))
        self.seen = self.shown.index(wanted, self.seen) + len(wanted)

    def wait(self):
        """Reads until the program ends, and returns its exit code."""
        self.read_until(lambda: self.process.poll() is not None, "end")
        while self.read(0):
            pass
        return self.process.returncode

    def close(self):
        """Hangs up, as closing a window does."""
        if self.main is not None:
            os.close(self.main)
            os.close(self.side)
            self.main = self.side = None
