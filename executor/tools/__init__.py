"""Declaring tools, and checking the arguments that a model proposes for them."""

from executor.tools.arguments import Arguments
from executor.tools.context import ToolContext
from executor.tools.function import Function
from executor.tools.options import ToolOptions
from executor.tools.tool import Tool

__all__ = ["Arguments", "Function", "Tool", "ToolContext", "ToolOptions"]
