"""The only code that imports Ray."""

import os

# Read when Ray is imported. Under `uv run`, Ray would otherwise upload the working directory to its workers.
os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")
