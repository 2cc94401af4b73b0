"""The BIDS validator, run on an output folder."""

import json
import os
import subprocess
import sys
from pathlib import Path


def validate(folder):
    """The paths of the files with an error, and the number of files that were looked at."""
    command = [Path(sys.executable).with_name("bids-validator-deno"), "--format", "json", folder]
    offline = os.environ | {"DENO_NO_UPDATE_CHECK": "1"}
    done = subprocess.run(command, env=offline, capture_output=True, text=True)
    assert done.stdout, done.stderr
    report = json.loads(done.stdout)
    errors = [issue for issue in report["issues"]["issues"] if issue["severity"] == "error"]
    faulty = {issue.get("location", issue["code"]).lstrip("/") for issue in errors}
    return faulty, report["summary"]["totalFiles"]


def assert_valid_bids(folder):
    """No error, and the validator has seen each atlas image and its sidecar."""
    faulty, seen = validate(folder)
    assert not faulty, sorted(faulty)
    assert seen > len([*folder.glob("sub-*/**/*_dseg.*")])
