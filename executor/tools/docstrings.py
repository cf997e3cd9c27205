"""What a docstring tells the model."""

import docstring_parser


def describe(doc: str) -> tuple[str, dict[str, str]]:
    """Return the tool's description, and that of each argument, from any common docstring style."""
    parsed = docstring_parser.parse(doc)
    gap = "\n\n" if parsed.blank_after_short_description else "\n"
    summary = gap.join(filter(None, [parsed.short_description, parsed.long_description]))
    return summary, {param.arg_name: param.description for param in parsed.params if param.description}
