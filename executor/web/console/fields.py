"""JSON that a person typed into a form."""

import json
from typing import Any

from executor.errors import InvalidRequest
from executor.formats import arguments
from executor.formats.decoding import DECODER
from executor.web.console.visits import Visit


def json_field(visit: Visit, name: str) -> Any:
    """Read as strictly as a model's arguments: no repeated key, no number that would be rounded. Empty is None."""
    limits = visit.app.settings.limits
    text = visit.form.get(name, "").strip()
    try:
        value = DECODER.decode(text) if text else None
        return arguments.from_value({name: value}, limits)[name]
    except json.JSONDecodeError as error:
        fault = f"{error.msg.lower()} at line {error.lineno}, column {error.colno}"
    except RecursionError:
        fault = "it is nested too deeply"
    except arguments.Refused as refused:
        fault = refused.rule
    raise InvalidRequest(f'The {name} field must hold JSON, such as {{"id": "A-1"}}: {fault}.')
