"""Imported by queue workers at start-up, to give them the test's clock offset."""

import os
from unittest import mock

mock.patch("taskevents.clock.offset", float(os.environ["CLOCK_OFFSET"])).start()
