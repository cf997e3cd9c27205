"""The options that every example takes."""

import argparse
from uuid import uuid4


def read_options(description: str | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("model", help="the provider's name for a model that can call tools")
    parser.add_argument("--stream", action="store_true", help="stream the model's responses")
    parser.add_argument("--request-id", default=str(uuid4()), help="give the same one again, and nothing is paid twice")
    return parser.parse_args()
