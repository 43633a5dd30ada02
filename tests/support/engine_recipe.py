"""packaging/engine/recipe.py, which cannot be imported by name: `packaging` is also an installed package."""

import importlib.util
from pathlib import Path

_spec = importlib.util.spec_from_file_location(
    "recipe", Path(__file__).parents[2] / "packaging/engine/recipe.py"
)
recipe = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(recipe)
