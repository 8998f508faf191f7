"""Kills a calibration at the start of a stage."""

import json
import subprocess
import sys

JOB = """
import json, logging, os, sys, weightmap
source, output, stage, options = sys.argv[1:]
logger = logging.getLogger("weightmap")
logger.setLevel("INFO")
logger.addFilter(lambda record: record.getMessage().startswith(stage) and os._exit(9))
weightmap.open(source).convert(output, calibrate=True, **json.loads(options))
"""


def kill_at(stage, source, output, **options):
    command = [sys.executable, "-c", JOB, source, output, stage, json.dumps(options)]
    assert subprocess.run(command).returncode == 9
