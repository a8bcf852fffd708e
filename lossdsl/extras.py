"""Imports of the frameworks that are extras, with the install command for one that is missing."""

import importlib
from types import ModuleType


def require(module_name: str, package: str) -> ModuleType:
    """Import ``module_name``, which ``pip install <package>`` provides."""
    try:
        return importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        # A framework that is there but lacks one of its own dependencies says so itself.
        if error.name != module_name.partition(".")[0]:
            raise
        message = f"{error.name} is not installed. Install it with: pip install {package}"
        raise ModuleNotFoundError(message, name=error.name) from None
