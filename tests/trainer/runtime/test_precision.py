import pytest
import torch

from models.encoders.pixels import Pixels
from trainer.config.load import load_config
from trainer.networks.drift import Drift
from trainer.networks.features import FeatureExtractor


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
