import pytest
import reelmatch
import torch

from models.encoders.pixels import Pixels
from tests.helpers import train_smoke
from trainer.config.load import load_config
from trainer.networks.drift import Drift
from trainer.networks.features import FeatureExtractor
from trainer.storage.run_folder import RunFolder


@pytest.mark.parametrize(("precision", "allowed"), [("tf32", True), ("fp32", False)])
def test_tf32_holds_in_both_passes_of_an_encoder_and_nowhere_else(precision, allowed):
    encoder, seen, videos = Pixels(size=4, differences=False), [], {"pixels": torch.rand(2, 3, 2, 8, 8)}

    def note(*_):
        seen.append(torch.backends.cuda.matmul.fp32_precision == "tf32")

    def watch(module, given, made):
        note()
        if made[0].requires_grad:
            made[0].register_hook(note)

    encoder.register_forward_hook(watch)
    extractor = FeatureExtractor({"pixels": encoder}, precision, 2)
    features = extractor(videos, [], ["pixels"])
    extractor.pull_back(videos, [], features, features, Drift())
    note()
    assert seen == [allowed, allowed, allowed, False]
    assert features["pixels"].dtype == torch.float32


@pytest.mark.parametrize("recipe", ["wan_1_3b", "wan_1_3b_24gb", "wan_1_3b_fast", "virdm"])
def test_v_jepa_gets_ten_bits_by_default(recipe):
    assert load_config([f"experiment={recipe}"]).precision.encoders == "tf32"


NATIVE = "run.native_bf16=true"


@pytest.fixture
def cpu(monkeypatch):
    return lambda has_bf16: monkeypatch.setattr("trainer.runtime.precision.has_native_bf16", lambda: has_bf16)


def trained_in(bank, *overrides):
    return RunFolder(train_smoke("run", bank, *overrides)).config()["precision"]["generator"]


def test_a_run_keeps_its_first_cpu_s_precision_and_generates_in_the_present_one_s(bank, cpu):
    cpu(True)
    assert trained_in(bank, NATIVE, "train.updates=1") == "bf16"
    assert reelmatch.load("run").config.precision.generator == "bf16"
    cpu(False)
    assert trained_in(bank, NATIVE, "train.updates=2") == "bf16"
    assert reelmatch.load("run").config.precision.generator == "fp32"
    assert reelmatch.load("run", overrides=["precision.generator=bf16"]).config.precision.generator == "bf16"


@pytest.mark.parametrize(
    ("has_bf16", "overrides"), [(False, [NATIVE]), (True, []), (True, [NATIVE, "precision.generator=fp32"])]
)
def test_otherwise_the_precision_stays(bank, cpu, has_bf16, overrides):
    cpu(has_bf16)
    assert trained_in(bank, *overrides, "train.updates=0") == "fp32"
