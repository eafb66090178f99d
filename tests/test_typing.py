"""What a user's type checker sees."""

import pytest

PROGRAM = """
import profilekit
from profilekit import Stat, track

@track(Stat.TRAIN_STEP)
def step(x: int) -> float: ...

@track
async def fetch(name: str) -> bytes: ...

class Model:
    @track("build")
    @classmethod
    def build(cls, width: int) -> "Model": ...

reveal_type(step)
reveal_type(fetch)
reveal_type(Model.build(3))
reveal_type(profilekit.iterate([1.0]))
reveal_type(profilekit.start(total_steps=5).snapshot().eta)
profilekit.start(total_step=5)
"""


def test_decorated_functions_keep_their_static_types(tmp_path):
    api = pytest.importorskip("mypy.api")
    options = ["--config-file=", "--disable-error-code=empty-body", f"--cache-dir={tmp_path}"]
    lines = api.run([*options, "-c", PROGRAM])[0].replace("builtins.", "").splitlines()
    assert [line.split('"')[1] for line in lines if "Revealed" in line] == [
        "def (x: int) -> float",
        "def (name: str) -> typing.Coroutine[Any, Any, bytes]",
        "__main__.Model",
        "list[float]",
        "float | None",
    ]
    (error,) = [line for line in lines if "error:" in line]
    assert "total_step" in error
