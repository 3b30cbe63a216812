import os
from pathlib import Path

import pytest
from hypothesis import settings

os.environ["WANDB_MODE"] = "offline"
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """The folder of reference answers and real videos."""
    folder = Path(os.environ.get("CRISP_SHARED", Path(__file__).parents[2] / "shared")).resolve()
    if not (folder / "golden").is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"CRISP_SHARED: no reference data in {folder}")
    return folder
