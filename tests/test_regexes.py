"""Possessive repeats, on this Python and on the system's own, which on Debian 12 gets them wrong."""

import json
import subprocess
import sys

import pytest

from executor import regexes

CASES = [
    (r"(?:ab?c)*+", "aca", "ac"),
    (r"(?:ab?c)++", "aca", "ac"),
    (r"(?:ab?c)?+", "a", ""),
    (r"(?:ab?c){1,3}+", "aca", "ac"),
    (r"(?:[a-z]++| (?!stop))*+", "go on stop", "go on"),
    (r"(?:x(?:ab?c)*+y)*+", "xacyxa", "xacy"),
    (r"\)*+", "))|", "))"),
    (r"[^])*+]*", "a|(?!)", "a|(?!"),
    (r"(?:a\\)*+", "a\\a", "a\\"),
]
# By its path, since that Python may have none of our dependencies.
PROGRAM = """
import json, runpy, sys
if sys.version_info >= (3, 11):
    compiled = runpy.run_path(sys.argv[1])["compiled"]
    print(json.dumps([compiled(pattern).match(text)[0] for pattern, text, _ in json.load(sys.stdin)]))
"""


@pytest.mark.parametrize("python", [sys.executable, "/usr/bin/python3"], ids=["ours", "the system's"])
def test_a_failed_repeat_consumes_nothing_with_the_standard_library_alone(python):
    command = [python, "-I", "-S", "-c", PROGRAM, regexes.__file__]
    try:
        found = subprocess.check_output(command, input=json.dumps(CASES), text=True)
    except FileNotFoundError:
        pytest.skip(f"there is no {python}")
    if not found:
        pytest.skip(f"{python} is older than 3.11")
    assert json.loads(found) == [expected for _, _, expected in CASES]
