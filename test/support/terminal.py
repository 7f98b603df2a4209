"""Runs a program on a terminal of 80 by 24, which reads and writes this one's pipes: terminal.py PROGRAM [ARGUMENTS]."""

import os
import pty
import sys

sys.exit(os.waitstatus_to_exitcode(pty.spawn(["sh", "-c", 'stty cols 80 rows 24; exec "$@"', "sh", *sys.argv[1:]])))
