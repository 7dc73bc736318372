import linecache
from contextlib import contextmanager, nullcontext

import pytest
import torch

import tf_contract as tc

HAS_GPU = torch.cuda.is_available()


@pytest.fixture
def emulated():
    with tc.emulate():
        torch.manual_seed(0)
        yield


@pytest.fixture(params=["emulator", *(["gpu"] if HAS_GPU else [])])
def cuda(request):
    """Runs the test in the emulator and, where there is one, on the GPU, which shows that its reference is right."""
    with tc.emulate() if request.param == "emulator" else nullcontext(), torch.device("cuda"):
        torch.manual_seed(0)
        yield


@pytest.fixture
def finds():
    """Expects a finding, or `Unsupported`, at the line that bears the comment `# fault`."""

    @contextmanager
    def finds(check, match):
        with pytest.raises(tc.Unsupported if check == "unsupported" else tc.EmulatorFinding, match=match) as raised:
            yield
        assert getattr(raised.value, "check", "unsupported") == check
        file, _, line = raised.value.source.rpartition(":")
        assert "# fault" in linecache.getline(file, int(line))

    return finds
