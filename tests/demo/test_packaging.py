import re
import zipfile

from hatchling.builders.wheel import WheelBuilder

from tests.support.docs import ROOT


def test_the_wheel_holds_every_file_that_the_package_reads(tmp_path):
    [wheel] = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    shipped = set(zipfile.ZipFile(wheel).namelist())
    for folder, prefix in (("executor", ""), ("migrations", "executor/ledger/schema/")):
        files = [path for path in (ROOT / folder).rglob("*") if path.is_file() and "__pycache__" not in path.parts]
        assert files and {prefix + path.relative_to(ROOT).as_posix() for path in files} <= shipped
    assert {"executor/cli/templates/policy.toml", "executor/ledger/schema/migrations/env.py"} <= shipped
    assert all(re.match(r"executor/|idempotent_executor-", name) for name in shipped)
