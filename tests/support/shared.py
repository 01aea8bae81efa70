"""Third-party models and the referee live beside the checkout. Tests that need them skip where they are absent."""

from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[3] / "shared"
MODELS = SHARED / "models"

needs_shared = pytest.mark.skipif(not MODELS.is_dir(), reason="the third-party models in ../shared are absent")


def model_paths(folder, pattern="*.tflite"):
    return sorted((MODELS / folder).glob(pattern))
