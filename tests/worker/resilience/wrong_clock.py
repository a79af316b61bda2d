"""Importing this sets the process's clock off by TEST_HOURS_OFF."""

import os
import time

import time_machine

time_machine.travel(time.time() + 3600 * int(os.environ["TEST_HOURS_OFF"])).start()
