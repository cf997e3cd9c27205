import subprocess
import sys

import pytest

FRAMEWORKS = ["agents", "pydantic_ai", "langgraph", "langchain_core"]


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout


def test_the_base_install_imports_no_framework():
    loaded = python(
        "import sys, executor.integrations.bridge, executor.testing.ledger, executor.broker.worker\n"
        "from executor import *\n"
        "print(*sys.modules)"
    ).split()
    assert "executor.app" in loaded
    assert not set(FRAMEWORKS) & set(loaded)


@pytest.mark.parametrize("extra", ["openai-agents", "pydantic-ai", "langgraph"])
def test_a_missing_extra_says_what_to_install(extra):
    said = python(
        f"import sys; sys.modules |= dict.fromkeys({FRAMEWORKS})\n"
        f"try: import executor.integrations.{extra.replace('-', '_')}\n"
        "except ImportError as error: print(error.code, error)"
    )
    assert said.startswith("missing_extra")
    assert f'pip install ".[{extra}]"' in said
